"""The stored settings, kept in memory. A failure to read or write one is reported, and the app goes on."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Signal

from desktopchat.core.errors import StorageError
from desktopchat.core.settings import ModelSettings, Preferences
from desktopchat.store.settings import SettingsStore

T = TypeVar("T")


class Settings(QObject):
    preferences_changed = Signal(object)  # the preferences as they were
    model_changed = Signal(str)
    failed = Signal(str)

    def __init__(self, store: SettingsStore, parent: QObject) -> None:
        super().__init__(parent)
        self._store = store
        self._models: dict[str, ModelSettings] = {}
        self.last_failure = ""
        self.preferences = self._attempt(store.preferences) or Preferences()

    def change(self, **fields: Any) -> None:
        before, self.preferences = self.preferences, replace(self.preferences, **fields)
        if self.preferences != before:
            self._attempt(lambda: self._store.save_preferences(self.preferences))
            self.preferences_changed.emit(before)

    def for_model(self, path: str) -> ModelSettings:
        if path not in self._models:
            self._models[path] = self._attempt(lambda: self._store.for_model(path)) or ModelSettings()
        return self._models[path]

    def change_model(self, path: str, **fields: Any) -> None:
        if (settings := replace(self.for_model(path), **fields)) != self._models[path]:
            self._models[path] = settings
            self._attempt(lambda: self._store.save_for_model(path, settings))
            self.model_changed.emit(path)

    def _attempt(self, action: Callable[[], T]) -> T | None:
        try:
            return action()
        except StorageError as error:
            self.last_failure = str(error)
            self.failed.emit(str(error))
            return None
