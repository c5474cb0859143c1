"""A Landfall driver that keeps sets as Redis users: the member 7 of k1 is the user k1:7."""

import json
import socket
import sys
from typing import Any, BinaryIO

Message = dict[str, Any]


def reply(stream: BinaryIO) -> list[str]:
    """Reads one reply, as the strings in it. No string here holds a line break."""
    line = stream.readline().decode()
    if not line.endswith("\r\n"):
        raise OSError("the connection was closed")
    kind, rest = line[0], line[1:-2]
    if kind == "-":
        raise OSError(rest)
    if kind == "*":
        return [text for _ in range(int(rest)) for text in reply(stream)]
    if kind == "$":
        text = stream.read(int(rest) + 2)
        if not text.endswith(b"\r\n"):
            raise OSError("the connection was closed")
        return [text[:-2].decode()]
    return [rest]


def perform(link: socket.socket, request: Message) -> list[int] | None:
    prefix = f"{request['key']}:"
    with link.makefile("rb") as stream:
        if request["op_type"] == "add":
            # Sent as one, so that Redis serves no read between the two.
            link.sendall(f"ACL SETUSER {prefix}{request['input']}\r\nACL SAVE\r\n".encode())
            reply(stream)
            reply(stream)
            return None
        link.sendall(b"ACL USERS\r\n")
        users = reply(stream)
    return [int(user.removeprefix(prefix)) for user in users if user.startswith(prefix)]


def ask(opened: Message, request: Message) -> Message:
    """Sends the request once. Only a failure before sending is definite."""
    try:
        link = socket.create_connection((opened["ip"], 6379), opened["timeout"])
    except OSError as error:
        return {"error": str(error), "definite": True}
    try:
        with link:
            return {"output": perform(link, request)}
    except OSError as error:
        return {"error": str(error)}


def main() -> None:
    opened: Message = {}
    for line in sys.stdin:
        message = json.loads(line)
        answer: Message = {"output": None}
        if message["type"] == "open":
            opened = message
        elif message["type"] == "ready":
            answer = ask(opened, {"op_type": "read", "key": "ready"})
        elif message["type"] == "call":
            answer = ask(opened, message)
        print(json.dumps({"id": message["id"], **answer}), flush=True)


if __name__ == "__main__":
    main()
