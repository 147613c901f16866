"""A sentence in place, with the actions that answer it."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from PySide6.QtCore import Qt
from PySide6.QtGui import QAccessible, QAccessibleAnnouncementEvent, QResizeEvent
from PySide6.QtWidgets import QBoxLayout, QFrame, QWidget

from desktopchat.ui.widgets import Action, Button, IconButton, column, empty, label, progress_bar, restyle, row

Tone = Literal["plain", "warning", "error"]
_SIDE_BY_SIDE_WIDTH, _MARGINS_WIDTH = 640, 70


def announce(source: QWidget, text: str) -> None:
    """Has a screen reader say `text`."""
    if QAccessible.isActive():
        QAccessible.updateAccessibility(QAccessibleAnnouncementEvent(source, text))


class Notice(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("notice")
        self.text = label(wrap=True)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._progress = progress_bar("Progress")
        self._buttons = row(spacing=4)
        self._actions: dict[str, Action] = {}
        self._content = row((self.text, 1), row(None, self._buttons, spacing=0))
        self._close = IconButton("close", "Dismiss", lambda: self._on_dismiss and self._on_dismiss())
        self._on_dismiss: Action | None = None
        self.setLayout(row((column(self._content, self._progress), 1), self._close, margins=(12, 8, 8, 8)))
        self.hide()

    def show_notice(
        self,
        text: str,
        tone: Tone = "plain",
        actions: Sequence[tuple[str, Action]] = (),
        on_dismiss: Action | None = None,
        fraction: float | None = None,
    ) -> None:
        """An empty text hides the notice."""
        if text and text != self.text.text():
            announce(self, text)
        self.text.setText(text)
        restyle(self, "tone", tone)
        if list(self._actions) != [title for title, _ in actions]:
            empty(self._buttons)
            for title, _ in actions:
                self._buttons.addWidget(Button(title, partial(self._act, title)))
        self._actions, self._on_dismiss = dict(actions), on_dismiss
        self._close.setVisible(on_dismiss is not None)
        self._progress.setVisible(fraction is not None)
        self._progress.setValue(int((fraction or 0) * 1000))
        self._arrange()
        self.setVisible(bool(text))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def _act(self, title: str) -> None:
        self._actions[title]()

    def _arrange(self) -> None:
        needed = self.fontMetrics().horizontalAdvance(self.text.text()[:200]) + self._buttons.sizeHint().width()
        stacked = self._actions and self.width() < min(needed + _MARGINS_WIDTH, _SIDE_BY_SIDE_WIDTH)
        self._content.setDirection(QBoxLayout.Direction.TopToBottom if stacked else QBoxLayout.Direction.LeftToRight)
