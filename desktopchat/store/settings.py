"""The app's preferences and each model's settings."""

from typing import TypeVar

import msgspec

from desktopchat.core.errors import StorageError
from desktopchat.core.settings import ModelSettings, Preferences
from desktopchat.store.database import Database

T = TypeVar("T")


class SettingsStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def preferences(self) -> Preferences:
        return self._load("preferences", Preferences)

    def save_preferences(self, preferences: Preferences) -> None:
        self._save("preferences", preferences)

    def for_model(self, path: str) -> ModelSettings:
        return self._load(f"model {path}", ModelSettings)

    def save_for_model(self, path: str, settings: ModelSettings) -> None:
        self._save(f"model {path}", settings)

    def _load(self, name: str, kind: type[T]) -> T:
        rows = self._database.query("SELECT CAST(value AS BLOB) FROM settings WHERE name = ?", name)
        try:
            return msgspec.json.decode(rows[0][0], type=kind) if rows else kind()
        except msgspec.DecodeError as error:
            # Set aside rather than overwritten: it may hold templates and presets that the user wrote.
            self._database.query("UPDATE OR REPLACE settings SET name = 'damaged ' || name WHERE name = ?", name)
            raise StorageError(f"The stored settings ({name}) were damaged, and have been set aside.") from error

    def _save(self, name: str, value: object) -> None:
        self._database.query("REPLACE INTO settings VALUES (?, ?)", name, msgspec.json.encode(value).decode())
