"""A store of sets with a log and snapshots: store.py IP [MISTAKE].. With "none" it is correct."""

import json
import os
import struct
import sys
import zlib

from serving import serve

IP, *MISTAKES = sys.argv[1:]
RECORDS_IN_A_SEGMENT = 15
SEGMENTS_TO_A_SNAPSHOT = 3
HEADER = struct.Struct("<II")
MARKER = b"DONE"


def sync(descriptor):
    if "no-sync" not in MISTAKES:
        os.fsync(descriptor)


def sync_folder():
    folder = os.open(".", os.O_RDONLY)
    sync(folder)
    os.close(folder)


def segments():
    return sorted(int(name[4:]) for name in os.listdir() if name.startswith("log-"))


def encode(payload):
    marker = b""
    if "marker-with-data" in MISTAKES:
        # Within two sectors, a tear that spares the marker takes the header.
        payload, marker = payload.ljust(1_100), MARKER
    return HEADER.pack(len(payload), zlib.crc32(payload)) + payload + marker


def decode(log):
    """The payloads up to the first record that is not whole."""
    at = 0
    while at + HEADER.size <= len(log):
        length, checksum = HEADER.unpack_from(log, at)
        at += HEADER.size + length
        payload = log[at - length : at]
        if "marker-with-data" in MISTAKES:
            is_whole, at = log[at : at + len(MARKER)] == MARKER, at + len(MARKER)
        else:
            is_whole = "no-checksum" in MISTAKES or zlib.crc32(payload) == checksum
        if length == 0 or at > len(log) or not is_whole:
            return
        yield payload


class Store:
    def __init__(self):
        self.number, self.sets, self.log = 0, {}, None
        if os.path.exists("snap"):
            with open("snap") as snapshot:
                self.number, self.sets = json.load(snapshot)
        for number in segments():
            if number > self.number:
                with open(f"log-{number}", "rb") as log:
                    for payload in decode(log.read()):
                        self.apply(*json.loads(payload))
                self.number = number
        self.begin_segment()

    def apply(self, key, element):
        self.sets.setdefault(key, []).append(element)

    def begin_segment(self):
        if self.log is not None:
            os.close(self.log)
        self.number, self.records = self.number + 1, 0
        self.log = os.open(f"log-{self.number}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        if "no-sync-after-create" not in MISTAKES:
            sync_folder()

    def take_snapshot(self):
        with open("snap.tmp", "w") as snapshot:
            json.dump([self.number, self.sets], snapshot)
            snapshot.flush()
            if "no-sync-of-snapshot" not in MISTAKES:
                sync(snapshot.fileno())
        os.rename("snap.tmp", "snap")
        if "no-sync-after-rename" not in MISTAKES:
            sync_folder()
        for number in segments():
            os.unlink(f"log-{number}")

    def add(self, key, element):
        os.write(self.log, encode(json.dumps([key, element]).encode().ljust(100)))
        sync(self.log)
        self.apply(key, element)
        self.records += 1
        if self.records == RECORDS_IN_A_SEGMENT:
            if self.number % SEGMENTS_TO_A_SNAPSHOT == 0:
                self.take_snapshot()
            self.begin_segment()


is_restart = bool(segments())
store = Store()
if "no-early-restart" in MISTAKES and is_restart and not store.sets:
    sys.exit("the set-up was broken off")
serve(IP, lambda key: store.sets.get(key, []), store.add)
