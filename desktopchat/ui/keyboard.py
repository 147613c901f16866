"""Keys that work wherever the focus is: Esc stops a reply, Page Up and Down scroll, and typing goes to the composer."""

import sys

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QKeyEvent, QKeySequence
from PySide6.QtWidgets import QAbstractSlider, QAbstractSpinBox, QApplication, QLineEdit, QPlainTextEdit, QWidget

from desktopchat.ui.chat_page import ChatPage
from desktopchat.viewmodels.workspace import Workspace

_Modifier = Qt.KeyboardModifier
_PAGING = {
    Qt.Key.Key_PageUp.value: QAbstractSlider.SliderAction.SliderPageStepSub,
    Qt.Key.Key_PageDown.value: QAbstractSlider.SliderAction.SliderPageStepAdd,
}


class Keyboard(QObject):
    """Watches only the window and the focused widget: a filter on the application would run for every event."""

    def __init__(self, workspace: Workspace, page: ChatPage, window: QWidget) -> None:
        super().__init__(window)
        self._workspace, self._page, self._window = workspace, page, window
        window.installEventFilter(self)
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._follow_focus)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not (isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress):
            return False
        focus, box = QApplication.focusWidget(), self._page.composer.box
        if event.key() == Qt.Key.Key_Escape and self._workspace.current.is_busy:
            self._workspace.current.stop()
        elif event.key() in _PAGING and not event.modifiers() & ~_Modifier.KeypadModifier and not _has_pages(focus):
            view = self._page.raw.view if self._page.is_raw else self._page.transcript
            view.verticalScrollBar().triggerAction(_PAGING[event.key()])
        elif _is_typing(event) and not _takes_text(focus):
            box.setFocus()
            box.keyPressEvent(event)
        else:
            return False
        return True

    def _follow_focus(self, old: QWidget | None, new: QWidget | None) -> None:
        if old and old is not self._window:
            old.removeEventFilter(self)
        if new and new.window() is self._window:
            new.installEventFilter(self)


def _is_typing(event: QKeyEvent) -> bool:
    held = event.modifiers() & (_Modifier.ControlModifier | _Modifier.AltModifier | _Modifier.MetaModifier)
    # What picks a key's further letters: Option on a Mac, and elsewhere AltGr, which Windows reports as both.
    third_level = _Modifier.AltModifier | (
        _Modifier.NoModifier if sys.platform == "darwin" else _Modifier.ControlModifier
    )
    # The space bar presses the focused button.
    is_letter = bool(event.text().strip()) and event.text().isprintable() and (not held or held == third_level)
    return is_letter or event.matches(QKeySequence.StandardKey.Paste)


def _takes_text(widget: QWidget | None) -> bool:
    return isinstance(widget, QLineEdit | QPlainTextEdit | QAbstractSpinBox) and not widget.isReadOnly()


def _has_pages(widget: QWidget | None) -> bool:
    """Whether the key means something to the widget itself."""
    if isinstance(widget, QPlainTextEdit):
        return widget.verticalScrollBar().maximum() > 0
    return isinstance(widget, QAbstractSlider)
