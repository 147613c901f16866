"""Copies every row that a damaged file still holds into a new database, of whichever schema the file had."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from desktopchat.core.chat import ChatSummary
from desktopchat.core.errors import StorageError
from desktopchat.store.connection import Connection
from desktopchat.store.migrations import MIGRATIONS, Migrations, migrate
from desktopchat.store.pages import Record, Value, read_records

_TYPES: dict[str, type | tuple[type, ...]] = {"TEXT": str, "INTEGER": int, "REAL": (int, float), "BLOB": bytes}
_LISTING = ((int, float), (int, float), str, str, int, str, int)
_CHAT_AND_MESSAGE = (str, str, int)


@dataclass
class Salvaged:
    connection: Connection
    # What the file's indexes say, which may have outlived the rows.
    listing: dict[str, ChatSummary] = field(default_factory=dict)
    message_keys: set[tuple[str, str]] = field(default_factory=set)


class _Table(NamedTuple):
    """A page does not say which table it is of, so a row is known by the types of its values."""

    name: str
    types: list[Any]
    is_numbered: bool


def salvage(source: Path, target: Path) -> Salvaged:
    """The result has the current schema."""
    migrations = _schema_of(source)
    salvaged = Salvaged(connection := Connection.for_writing(target, create=True))
    try:
        migrate(connection, migrations)
        tables = _tables(connection)
        with connection.transaction():
            for row_id, values in read_records(source):
                if row_id is None:
                    _note_index_entry(salvaged, values)
                elif (table := _table_of(values, tables)) and table.name != "migrations":
                    places = ", ".join("?" * len(values))
                    row = [row_id, *values[1:]] if table.is_numbered else values
                    connection.query(f"INSERT OR IGNORE INTO {table.name} VALUES ({places})", *row)
        migrate(connection)
    except BaseException:
        connection.close()
        raise
    return salvaged


def _schema_of(source: Path) -> Migrations:
    """The one that the most rows fit, since the list of migrations may itself be lost."""
    schemas = [dict(list(MIGRATIONS.items())[:count]) for count in range(len(MIGRATIONS), 0, -1)]
    tables = []
    for migrations in schemas:
        with closing(Connection(source, ":memory:")) as empty:
            migrate(empty, migrations)
            tables.append(_tables(empty))
    shapes = Counter(_shapes(read_records(source), source))
    fits = [
        sum(count for shape, count in shapes.items() if _table_of([kind() for kind in shape], each)) for each in tables
    ]
    return schemas[fits.index(max(fits))]


def _shapes(records: Iterable[Record], source: Path) -> Iterable[tuple[type[Any], ...]]:
    names = set()
    for row_id, values in records:
        if row_id is not None:
            names |= {values[0]} if _has_types(values, [str]) else set()
            yield tuple(map(type, values))
    if names > MIGRATIONS.keys():
        raise StorageError(
            f"{source} is damaged, and was written by a newer DesktopChat: update this one to repair it."
        )


def _tables(connection: Connection) -> list[_Table]:
    tables = []
    statement = (
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'search%' AND name NOT LIKE 'sqlite%'"
    )
    for (name,) in connection.query(statement):
        columns = connection.query('SELECT type, "notnull" OR pk, pk FROM pragma_table_info(?)', name)
        types: list[Any] = [_TYPES[kind] if required else (_TYPES[kind], type(None)) for kind, required, _ in columns]
        # Such a column's value is the row's id, and is stored as null.
        is_numbered = columns[0] == ("INTEGER", 1, 1)
        tables.append(_Table(name, [type(None), *types[1:]] if is_numbered else types, is_numbered))
    return tables


def _has_types(values: Sequence[Value], types: Sequence[Any]) -> bool:
    return len(values) == len(types) and all(map(isinstance, values, types))


def _table_of(values: Sequence[Value], tables: list[_Table]) -> _Table | None:
    return next((table for table in tables if _has_types(values, table.types)), None)


def _note_index_entry(salvaged: Salvaged, values: list[Any]) -> None:
    if _has_types(values, _LISTING):
        deleted, updated, chat_id, title, pinned, folder, _ = values
        salvaged.listing[chat_id] = ChatSummary(chat_id, title, updated, bool(pinned), folder, bool(deleted))
    elif _has_types(values, _CHAT_AND_MESSAGE):
        salvaged.message_keys.add((values[0], values[1]))
