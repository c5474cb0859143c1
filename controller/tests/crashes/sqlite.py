"""Sets in SQLite: sqlite.py IP PRAGMA.."""

import sqlite3
import sys

from serving import serve

database = sqlite3.connect("sets.db", isolation_level=None)
for pragma in sys.argv[2:]:
    database.execute(f"PRAGMA {pragma}")
database.execute("CREATE TABLE IF NOT EXISTS sets (key TEXT, element INT, PRIMARY KEY (key, element))")


def read(key):
    return [row[0] for row in database.execute("SELECT element FROM sets WHERE key = ?", [key])]


def add(key, element):
    database.execute("INSERT INTO sets VALUES (?, ?)", [key, element])


serve(sys.argv[1], read, add)
