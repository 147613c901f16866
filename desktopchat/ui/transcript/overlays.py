"""The controls that lie over a message's text, and stay in view for as long as their block is."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QRectF, Qt, QTimer
from PySide6.QtGui import QColor, QGuiApplication, QPainter, QPaintEvent, QWheelEvent
from PySide6.QtWidgets import QScrollBar, QWidget

from desktopchat.markup.lines import CODE_SHAPES, Shape, code_at, code_end
from desktopchat.ui import theme
from desktopchat.ui.transcript.document import DocumentWriter
from desktopchat.ui.transcript.styles import CODE_RIM
from desktopchat.ui.widgets import Button

BAR_HEIGHT = 12
_INSET = 4
_COPIED_MS = 1200


def is_sideways(event: QWheelEvent) -> bool:
    delta = event.angleDelta()
    return abs(delta.x()) > abs(delta.y()) or bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)


class _CopyButton(Button):
    def __init__(self, code: Callable[[], str], backdrop: str, parent: QWidget) -> None:
        super().__init__("Copy code", look="quiet", icon="copy")
        self._code, self._backdrop = code, QColor(backdrop)
        self.is_over_code = False
        self.setParent(parent)
        self.setCursor(Qt.CursorShape.ArrowCursor)
        self.setFont(QGuiApplication.font())
        self.adjustSize()
        self.clicked.connect(self._copy)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QColor(theme.colours().strong_line) if self.is_over_code else self._backdrop)
            painter.setBrush(self._backdrop)
            painter.drawRoundedRect(QRectF(self.rect()).adjusted(0.5, 0.5, -0.5, -0.5), 6, 6)
        super().paintEvent(event)

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self._code())
        self._become("check", "Copied")
        QTimer.singleShot(_COPIED_MS, self, lambda: self._become("copy", "Copy code"))

    def _become(self, icon: str, text: str) -> None:
        self.set_icon(icon)
        self.setText(text)


class _SidewaysBar(QScrollBar):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(Qt.Orientation.Horizontal, parent)
        self.setAccessibleName("Scroll sideways")
        self.setCursor(Qt.CursorShape.ArrowCursor)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setSingleStep(24)
        self.valueChanged.connect(lambda: parent.update())

    def wheelEvent(self, event: QWheelEvent) -> None:
        super().wheelEvent(event) if is_sideways(event) else event.ignore()


class Overlays:
    """A Copy button for each code block in view, and a scroll bar for each line that is wider than the page."""

    def __init__(self, writer: DocumentWriter, parent: QWidget, backdrop: str) -> None:
        self._writer, self._parent, self._backdrop = writer, parent, backdrop
        self._buttons: dict[int, _CopyButton] = {}
        self.bars: dict[int, QScrollBar] = {}

    def place(self, top: int, bottom: int) -> None:
        """The text is in view from `top` to `bottom`."""
        writer = self._writer
        shown = writer.lines_between(top - BAR_HEIGHT, bottom)
        headers = [index for index in shown if writer.lines[index].shape is Shape.CODE_HEADER]
        if shown and writer.lines[shown[0]].shape in CODE_SHAPES:
            headers.append(next(n for n in range(shown[0], -1, -1) if writer.lines[n].shape is Shape.CODE_HEADER))
        for index in self._buttons.keys() - set(headers):
            _discard(self._buttons.pop(index))
        for index in headers:
            self._place_button(index, top)
        for index in self.bars.keys() | set(filter(writer.overhang, shown)):
            self._place_bar(index, bottom)

    def forget_narrow_lines(self) -> None:
        for index in [each for each in self.bars if not self._writer.overhang(each)]:
            _discard(self.bars.pop(index))

    def bar_at(self, y: float) -> QScrollBar | None:
        for index, bar in self.bars.items():
            if (rect := self._writer.rect_of(index)).top() <= y <= rect.bottom():
                return bar
        return None

    def offset_at(self, y: float) -> int:
        bar = self.bar_at(y)
        return bar.value() if bar else 0

    def _place_button(self, header: int, top: int) -> None:
        writer = self._writer
        if header not in self._buttons:
            self._buttons[header] = _CopyButton(partial(self._code_at, header), self._backdrop, self._parent)
        button, title = self._buttons[header], writer.rect_of(header)
        highest = max(title.center().y() - button.height() / 2 - 1, title.top() - CODE_RIM + 1)
        lowest = writer.rect_of(code_end(writer.lines, header) - 1).bottom() + CODE_RIM - button.height() - _INSET
        button.move(int(writer.width - button.width() - _INSET), int(max(min(top + _INSET, lowest), highest)))
        button.is_over_code = button.y() > highest + _INSET
        button.show()

    def _code_at(self, header: int) -> str:
        return code_at(self._writer.lines, header)

    def _place_bar(self, index: int, bottom: int) -> None:
        if index not in self.bars:
            self.bars[index] = _SidewaysBar(self._parent)
        writer, bar, rect = self._writer, self.bars[index], self._writer.rect_of(index)
        left = int(writer.styles.margin(writer.lines[index]))
        bar.setRange(0, writer.overhang(index))
        bar.setPageStep(int(writer.width) - left)
        y = min(rect.bottom(), max(bottom - BAR_HEIGHT, rect.top()))
        bar.setGeometry(left, int(y), int(writer.width) - left, BAR_HEIGHT)
        bar.show()


def _discard(control: QWidget) -> None:
    if control.hasFocus() and (parent := control.parentWidget()):
        # The focus would otherwise jump to the next control, and the transcript would follow it.
        parent.setFocus()
    control.hide()
    control.deleteLater()
