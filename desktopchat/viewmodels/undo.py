from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtCore import QObject, QTimer, Signal

_UNDO_MS = 12_000


class Deletion(NamedTuple):
    label: str
    undo: Callable[[], object]
    make_final: Callable[[], object]
    # The chat that has to stay open for `undo` to work.
    needs_chat: str = ""


class UndoStack(QObject):
    """Deletions that can still be undone, newest first. They become final together, after a quiet spell."""

    changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._deletions: list[Deletion] = []
        self._timer = QTimer(self, singleShot=True, interval=_UNDO_MS)
        self._timer.timeout.connect(self.let_pass)

    @property
    def label(self) -> str:
        earlier = f" ({len(self._deletions) - 1} more before that)" * (len(self._deletions) > 1)
        return f"{self._deletions[-1].label}{earlier}." if self._deletions else ""

    def needs(self, chat_id: str) -> bool:
        return any(deletion.needs_chat == chat_id for deletion in self._deletions)

    def push(self, deletion: Deletion) -> None:
        self._deletions.append(deletion)
        self._timer.start()
        self.changed.emit()

    def undo(self) -> None:
        if self._deletions:
            self._deletions.pop().undo()
            self._timer.start()
            self.changed.emit()

    def let_pass(self, needing: str | None = None) -> None:
        """Makes all deletions final, or only those that need this chat."""
        passing = [deletion for deletion in self._deletions if needing in (None, deletion.needs_chat)]
        self._deletions = [deletion for deletion in self._deletions if deletion not in passing]
        for deletion in passing:
            deletion.make_final()
        if passing:
            self.changed.emit()
