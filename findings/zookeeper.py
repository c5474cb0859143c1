"""A client of one ZooKeeper server. Usage: zookeeper.py HOST PORT (mode | list | create NAME...)

`create` prints each name once the server has acknowledged it.
"""

import socket
import struct
import sys

CREATE, GET_CHILDREN, SYNC = 1, 8, 9

host, port, command, *names = sys.argv[1:]
link = socket.create_connection((host, int(port)), 20)
answers = link.makefile("rb")


def sized(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data


def exchange(request: bytes) -> bytes:
    link.sendall(sized(request))
    size = answers.read(4) or sys.exit("the server has closed the connection")
    return answers.read(int.from_bytes(size, "big"))


def call(operation: int, path: str, rest: bytes = b"") -> bytes:
    answer = exchange(struct.pack(">ii", 1, operation) + sized(path.encode()) + rest)
    _, _, error = struct.unpack_from(">iqi", answer)
    return sys.exit(f"error {error} for {path}") if error else answer[16:]


if command == "mode":
    link.sendall(b"srvr")
    modes = [line.split()[1] for line in answers.read().decode().splitlines() if line.startswith("Mode:")]
    print(modes[0] if modes else sys.exit("it does not serve"))
    sys.exit()

exchange(struct.pack(">iqiq", 0, 0, 40_000, 0) + sized(bytes(16)))
if command == "create":
    open_to_all = struct.pack(">ii", 1, 31) + sized(b"world") + sized(b"anyone")
    for name in names:
        call(CREATE, f"/{name}", sized(b"") + open_to_all + bytes(4))
        print(name, flush=True)
else:
    call(SYNC, "/")
    children = call(GET_CHILDREN, "/", b"\0")[4:]
    while children:
        end = 4 + int.from_bytes(children[:4], "big")
        print(children[4:end].decode())
        children = children[end:]
