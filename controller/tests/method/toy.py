"""The example's server and driver with chosen flaws, and commands for oracles: toy.py ROLE FLAW ARGUMENT.."""

import json
import mmap
import os
import sys
import time
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).parents[3] / "examples/stdio"))
import driver
import server

role, flaw, *arguments = sys.argv[1:]


def compact(is_restart):
    """The careless one has no log between its unlink and its rename."""
    if is_restart:
        with open("compacted", "w") as log:
            log.writelines(json.dumps(pair) + "\n" for pair in server.values.items())
            log.flush()
            os.fdatasync(log)
        if flaw == "careless":
            os.unlink(server.LOG)
        os.rename("compacted", server.LOG)
    folder = os.open(".", os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def serve():
    global flaw
    is_restart = server.LOG.exists()
    if flaw.endswith("-once"):
        marker = Path(arguments[1])
        flaw = "none" if marker.exists() else flaw.removesuffix("-once")
        marker.touch()
    server.recover()
    if flaw == "forgetful":
        server.values.clear()
    if flaw in ("compacting", "careless"):
        compact(is_restart)
    if flaw == "locking":
        Path("busy").touch(exist_ok=False)
        Path("busy").unlink()
    honest, handle, stored = server.store, server.Handler.handle, []

    def store(key, value):
        stored.append(key)
        if flaw == "panicking" and len(stored) == 5:
            print("thread <img src=x onerror=alert(1)> panicked ]]> | `x` \x1b[2J \uffff", flush=True)
        if flaw == "stale":
            os.rename(server.LOG, server.LOG)
            # A differential oracle makes too few calls on its keys to be sure to meet a rare loss.
            if key.startswith("d"):
                return
        if flaw != "stale" or len(stored) % 4 or key == "recovery":
            honest(key, value)

    def handle_slowly(self):
        time.sleep(0.02)
        handle(self)

    def greet_and_handle(self):
        server.Handler.handle = handle
        os.rename(server.LOG, server.LOG)
        handle(self)

    def store_and_map(key, value):
        store(key, value)
        with open("index", "a+b") as file:
            file.truncate(1)
            with mmap.mmap(file.fileno(), 1) as index:
                index[0] = len(stored) % 256
                index.flush()

    server.store = store_and_map if flaw == "mapping" else store
    if flaw == "greeting":
        server.Handler.handle = greet_and_handle
    if flaw == "slow":
        server.Handler.handle = handle_slowly
    print("serving", flush=True)
    server.Server((arguments[0], 7000), server.Handler).serve_forever()


def drive():
    honest, calls = driver.ask, []

    def ask(opened, request):
        key, op_type = request["key"], request["op_type"]
        if key == "secret" and flaw != "leaky":
            return {"error": "denied", "definite": True}
        if op_type != "write":
            return honest(opened, request)
        calls.append(request)
        if flaw == "retrying":
            honest(opened, request)
        if flaw == "hanging" and len(calls) == 5:
            time.sleep(60)
        if flaw == "crashing" and len(calls) == 5:
            raise RuntimeError("out of its depth")
        if flaw == "noisy" and len(calls) == 5:
            print("connected!", flush=True)
        return honest(opened, request)

    driver.ask = ask
    if flaw == "leaderless":
        sys.stdin = (line if '"leader"' not in line else sys.exit(3) for line in sys.__stdin__)
    driver.main()


def check():
    history = [json.loads(line) for line in Path(arguments[0]).read_text().splitlines()]
    if flaw == "crashing":
        raise RuntimeError("out of its depth")
    report = {"result": "valid", "checked": len(history) // (2 if flaw == "lazy" else 1)}
    if flaw == "wrong":
        witness = {"anomaly": "odd", "explanation": "I dislike it.", "operations": [history[0]["op_id"]]}
        report.update(result="invalid", violations=[witness])
    print(json.dumps(report))


def audit():
    for line in (Path(arguments[0]) / server.LOG).read_text().splitlines():
        key, value = json.loads(line)
        print(json.dumps({"op_type": "write", "key": key, "input": value}))


{"server": serve, "driver": drive, "checker": check, "audit": audit}[role]()
