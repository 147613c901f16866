"""The app's preferences and each model's settings, as rows of JSON."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from desktopchat.core.errors import AppError
from desktopchat.core.settings import ModelSettings, Preferences
from desktopchat.store.connection import Connection
from desktopchat.store.rows import as_json

PREFERENCES = "preferences"
_DAMAGED = "damaged "
Settings = Preferences | ModelSettings


def name_for_model(path: str) -> str:
    return f"model {path}"


def model_of(name: str) -> str:
    return name.removeprefix(name_for_model(""))


def defaults(name: str) -> Settings:
    return Preferences() if name == PREFERENCES else ModelSettings()


def decode(name: str, value: str | bytes) -> Settings | None:
    try:
        return msgspec.json.decode(value, type=type(defaults(name)))
    except (msgspec.DecodeError, UnicodeError, AppError):
        return None


def load_all(connection: Connection) -> dict[str, Settings | None]:
    """None for those that cannot be read."""
    found = connection.query("SELECT name, CAST(value AS BLOB) FROM settings")
    return {name: decode(name, value) for name, value in found if not name.startswith(_DAMAGED)}


def change(connection: Connection, name: str, fields: Mapping[str, Any]) -> None:
    """Leaves the other fields as the database has them now."""
    value = connection.value("SELECT CAST(value AS BLOB) FROM settings WHERE name = ?", name)
    if (stored := decode(name, value or "{}")) is None:
        # Set aside rather than overwritten: it may hold templates and presets that the user wrote.
        connection.query("UPDATE OR REPLACE settings SET name = ? || name WHERE name = ?", _DAMAGED, name)
    connection.query("REPLACE INTO settings VALUES (?, ?)", name, as_json(replace(stored or defaults(name), **fields)))
