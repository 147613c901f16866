"""What disks and careless copies do to a database."""

import sqlite3
from contextlib import closing

PAGE = 4096


def cut_off(path, size=PAGE):
    path.write_bytes(path.read_bytes()[:-size])


def spoil_page(path, table):
    """Overwrites the page at the root of a table, or if that holds no rows, the first one below it that does."""
    with closing(sqlite3.connect(path)) as connection:
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchone()
    data = bytearray(path.read_bytes())
    while data[start := (page - 1) * PAGE] == 5:
        first_cell = start + int.from_bytes(data[start + 12 : start + 14])
        page = int.from_bytes(data[first_cell : first_cell + 4])
    data[start : start + PAGE] = b"\xa5" * PAGE
    path.write_bytes(data)


def run_sql(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()
