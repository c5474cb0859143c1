"""Serves sets to examples/stdio/driver.py, one request at a time."""

import json
import socket


def serve(ip, read, add):
    server = socket.create_server((ip, 7000), backlog=128)
    while True:
        link, _ = server.accept()
        with link:
            line = link.makefile().readline()
            if not line:
                continue
            request = json.loads(line)
            is_read = request["op_type"] == "read"
            output = read(request["key"]) if is_read else add(request["key"], request["input"])
            link.sendall(json.dumps(output).encode() + b"\n")
