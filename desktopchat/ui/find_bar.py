from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QFrame, QLineEdit

from desktopchat.ui.fields import ENTER_KEYS
from desktopchat.ui.widgets import IconButton, label, row


class FindBar(QFrame):
    """Steps through hits that someone else finds."""

    searched = Signal(str)
    stepped = Signal(int)
    closed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("bar")
        self._count = self._current = 0
        self._nothing = ""
        self.field = QLineEdit()
        self.field.setAccessibleName("Find")
        self.field.textChanged.connect(self.searched)
        self.status = label(look="caption")
        previous, following = (
            IconButton("up", "Previous hit", lambda: self._step(-1)),
            IconButton("down", "Next hit", lambda: self._step(1)),
        )
        close = IconButton("close", "Close find", self.dismiss)
        self.setLayout(row((self.field, 1), self.status, previous, following, close, spacing=4, margins=(12, 6, 12, 6)))
        self.hide()

    def begin(self) -> None:
        self.show()
        self.field.setFocus()
        self.field.selectAll()

    def dismiss(self) -> None:
        self.field.clear()
        self.hide()
        self.closed.emit()

    def show_hits(self, count: int) -> None:
        self._count, self._current, self._nothing = count, 0, "Not found"
        self._step(0)

    def update_count(self, count: int) -> None:
        """The text has changed under the search. The view stays where it is."""
        self._count, self._current = count, min(self._current, max(count - 1, 0))
        self._show_status()

    def show_searching(self) -> None:
        self._count, self._nothing = 0, "Searching…"
        self._show_status()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in ENTER_KEYS:
            self._step(-1 if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else 1)
        elif event.key() == Qt.Key.Key_Escape:
            self.dismiss()
        else:
            super().keyPressEvent(event)

    def _step(self, step: int) -> None:
        if self._count:
            self._current = (self._current + step) % self._count
            self.stepped.emit(self._current)
        self._show_status()

    def _show_status(self) -> None:
        nothing = self._nothing if self.field.text() else ""
        self.status.setText(f"{self._current + 1:,} of {self._count:,}" if self._count else nothing)
