from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtCore import QObject, QTimer, Signal

from desktopchat.chat.service import Deletion
from desktopchat.viewmodels.services import Services

_UNDO_MS = 12_000


class _Entry(NamedTuple):
    label: str
    deletion: Deletion
    after_undo: Callable[[], object]


class UndoStack(QObject):
    """Deletions that can still be undone, newest first. They become final together, after a quiet spell."""

    changed = Signal()

    def __init__(self, services: Services, parent: QObject) -> None:
        super().__init__(parent)
        self._services = services
        self._entries: list[_Entry] = []
        self._timer = QTimer(self, singleShot=True, interval=_UNDO_MS)
        self._timer.timeout.connect(self.let_pass)

    @property
    def label(self) -> str:
        earlier = f" ({len(self._entries) - 1} more before that)" * (len(self._entries) > 1)
        return f"{self._entries[-1].label}{earlier}." if self._entries else ""

    def push(self, label: str, deletion: Deletion, after_undo: Callable[[], object]) -> None:
        self._entries.append(_Entry(label, deletion, after_undo))
        self._timer.start()
        self.changed.emit()

    def undo(self) -> None:
        if self._entries:
            entry = self._entries.pop()
            self._services.chats.undo(entry.deletion)
            entry.after_undo()
            self._timer.start()
            self.changed.emit()

    def let_pass(self) -> None:
        """Makes all deletions final."""
        if deletions := [entry.deletion for entry in self._entries]:
            self._entries = []
            self._services.tasks.run(lambda: self._services.chats.erase(*deletions))
            self.changed.emit()
