"""Carries an agent's frames as if its host were far away and had another clock: skew.py SECONDS COMMAND.."""

import json
import struct
import subprocess
import sys
import threading
import time

OFFSET = int(float(sys.argv[1]) * 1e9)
LATENCY = 0.002
TIMES = {"time", "at", "until", "armed_at", "ended_at", "first_hit_at", "last_hit_at", "lapsed_at"}
TIMES |= {"cut", "earliest"}


def carry(source, sink, offset):
    def shift(at):
        return at and min(max(at + offset, 0), 2**64 - 1)

    def shifted(fields):
        for name in TIMES & fields.keys():
            fields[name] = shift(fields[name])
        if "times" in fields:
            fields["times"] = list(map(shift, fields["times"]))
        if isinstance(fields.get("span"), dict):
            fields["span"] = {end: shift(at) for end, at in fields["span"].items()}
        return fields

    while header := source.read(4):
        message = json.loads(source.read(*struct.unpack(">I", header)), object_hook=shifted)
        body = json.dumps(message).encode()
        time.sleep(0 if "event" in message else LATENCY)
        sink.write(struct.pack(">I", len(body)) + body)
        sink.flush()
    sink.close()


def pass_line(source, sink):
    line = source.readline()
    sink.write(line)
    sink.flush()
    return line


agent = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
with open(0, "rb", closefd=False) as orders, open(1, "wb") as answers:
    while (line := pass_line(agent.stdout, answers)) not in (b"landfall-ready\n", b""):
        if line.startswith(b"landfall-host"):
            pass_line(orders, agent.stdin)
    threading.Thread(target=carry, args=(orders, agent.stdin, -OFFSET)).start()
    carry(agent.stdout, answers, OFFSET)
