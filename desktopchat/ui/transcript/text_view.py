"""One message's text: as tall as its content, selectable, and unable to load anything."""

from bisect import bisect_left
from typing import Any

from PySide6.QtCore import QEvent, QMimeData, QPoint, QRectF, Qt, QUrl, Signal
from PySide6.QtGui import (
    QColor,
    QDesktopServices,
    QGuiApplication,
    QHelpEvent,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QTextCursor,
    QTextFormat,
    QTextFragment,
    QTextOption,
    QWheelEvent,
)
from PySide6.QtWidgets import QTextBrowser, QTextEdit, QToolTip

from desktopchat.markup.lines import Line, Shape, code_at, is_web_address
from desktopchat.ui import theme
from desktopchat.ui.transcript.document import CODE_PADDING, COPY_LINK, QUOTE_STEP, DocumentWriter
from desktopchat.ui.transcript.formulas import Formulas
from desktopchat.ui.widgets import as_tooltip

_SCROLL_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown, Qt.Key.Key_Home, Qt.Key.Key_End)
_MOST_MARKED = 300


class TextView(QTextBrowser):
    height_changed = Signal()

    def __init__(self, formulas: Formulas, name: str, muted: bool = False) -> None:
        super().__init__(openLinks=False)
        self.setAccessibleName(name)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setLineWrapMode(QTextEdit.LineWrapMode.FixedPixelWidth)
        self.setTabStopDistance(32)
        self.setFont(theme.reading_font())
        self.document().setDefaultFont(self.font())
        self._colours = theme.colours()
        self._clicked_at: QPoint | None = None
        if muted:
            self.setStyleSheet(f"QTextBrowser {{ color: {self._colours.muted}; }}")
        self._writer = DocumentWriter(self.document(), self._colours, formulas.get)
        self._writer.pixel_ratio = self.devicePixelRatioF()
        self.anchorClicked.connect(self._follow)
        formulas.drawn.connect(self._redraw)

    def show_lines(self, lines: list[Line], width: int) -> None:
        cursor = self.textCursor()
        selection = (cursor.anchor(), cursor.position())
        if width != self.lineWrapColumnOrWidth():
            self.setLineWrapColumnOrWidth(width)
            self._writer.resize(width)
        self._writer.write(lines)
        if selection != ((cursor := self.textCursor()).anchor(), cursor.position()):
            last = self.document().characterCount() - 1
            cursor.setPosition(min(selection[0], last))
            cursor.setPosition(min(selection[1], last), QTextCursor.MoveMode.KeepAnchor)
            self.setTextCursor(cursor)
        self._fit_height()

    def occurrences(self, text: str) -> list[QTextCursor]:
        found: list[QTextCursor] = []
        while text and not (cursor := self.document().find(text, found[-1].position() if found else 0)).isNull():
            found.append(cursor)
        return found

    def mark(self, text: str, current: int | None = None) -> int | None:
        """Highlights `text`. Returns how far down its `current` occurrence is."""
        found = self.occurrences(text)
        chosen = found[min(current, len(found) - 1)] if found and current is not None else None
        marks = []
        for cursor in [*found[:_MOST_MARKED], *([chosen] if chosen else [])]:
            mark: Any = QTextEdit.ExtraSelection()
            mark.cursor = cursor
            mark.format.setBackground(QColor(self._colours.fill if cursor is chosen else self._colours.found))
            if cursor is chosen:
                mark.format.setForeground(QColor("white"))
            marks.append(mark)
        self.setExtraSelections(marks)
        return self.cursorRect(chosen).top() if chosen else None

    def loadResource(self, kind: int, name: QUrl | str) -> object:
        return None

    def createMimeDataFromSelection(self) -> QMimeData:
        """Plain text, with formulas as their source and without the code blocks' headers."""
        selection, lines = self.textCursor(), []
        start, end = selection.selectionStart(), selection.selectionEnd()
        block = self.document().findBlock(start)
        while block.isValid() and block.position() <= end:
            if self._writer.lines[self._line_at(block.position())].shape is not Shape.CODE_HEADER:
                lines.append("".join(self._copied(entry.fragment(), start, end) for entry in block.begin()))  # type: ignore[attr-defined]
            block = block.next()
        data = QMimeData()
        data.setText("\n".join(lines).replace("\u2028", "\n"))
        return data

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            address = self.anchorAt(event.pos())
            QToolTip.showText(event.globalPos(), as_tooltip("" if address == COPY_LINK else address), self)
            return True
        return super().viewportEvent(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._clicked_at = event.position().toPoint()
        super().mouseReleaseEvent(event)
        self._clicked_at = None

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in _SCROLL_KEYS:
            event.ignore()
        else:
            super().keyPressEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._writer.lines:
            with QPainter(self.viewport()) as painter:
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                painter.setPen(Qt.PenStyle.NoPen)
                self._paint_backdrops(painter, event.rect().top(), event.rect().bottom())
        super().paintEvent(event)

    def _fit_height(self) -> None:
        lines = self._writer.lines
        ends_in_code = bool(lines) and lines[-1].shape in (Shape.CODE, Shape.CODE_HEADER)
        self.setFixedHeight(int(self.document().size().height() + 1 + CODE_PADDING * 0.7 * ends_in_code))

    def _redraw(self, formula: tuple[str, bool]) -> None:
        if self._writer.redraw(formula):
            self._fit_height()
            self.height_changed.emit()

    def _line_at(self, position: int) -> int:
        return min(bisect_left(self._writer.ends, position), len(self._writer.lines) - 1)

    def _rect_of(self, index: int) -> QRectF:
        return self.document().documentLayout().blockBoundingRect(self.document().findBlock(self._writer.ends[index]))

    def _paint_backdrops(self, painter: QPainter, top: float, bottom: float) -> None:
        lines, code = self._writer.lines, (Shape.CODE_HEADER, Shape.CODE)
        indexes = range(len(lines))
        # One line beyond each edge, so that a box which goes on shows no corner.
        first = max(bisect_left(indexes, top, key=lambda index: self._rect_of(index).bottom()) - 2, 0)
        last = min(bisect_left(indexes, bottom, key=lambda index: self._rect_of(index).top()) + 1, len(lines) - 1)
        padding, box_top = CODE_PADDING * 0.7, None
        for index in range(first, last + 1):
            line, following = lines[index], lines[index + 1] if index < last else None
            if line.shape in code:
                box_top = self._rect_of(index).top() - padding if box_top is None else box_top
                if not following or following.shape is not Shape.CODE:
                    left, height = self._writer.left_of(line), self._rect_of(index).bottom() + padding - box_top
                    painter.setBrush(QColor(self._colours.raised))
                    painter.drawRoundedRect(QRectF(left, box_top, self._writer.width - left, height), 8, 8)
                    box_top = None
            for depth in range(line.quotes):
                rect = self._rect_of(index)
                end = self._rect_of(index + 1).top() if following and following.quotes > depth else rect.bottom()
                painter.fillRect(
                    QRectF(depth * QUOTE_STEP, rect.top(), 3, end - rect.top()), QColor(self._colours.strong_line)
                )

    def _copied(self, fragment: QTextFragment, start: int, end: int) -> str:
        low, high = max(start, fragment.position()), min(end, fragment.position() + fragment.length())
        if source := fragment.charFormat().stringProperty(QTextFormat.Property.ImageAltText):
            return source * max(high - low, 0)
        units = fragment.text().encode("utf-16-le")[
            2 * (low - fragment.position()) : 2 * max(high - fragment.position(), 0)
        ]
        return units.decode("utf-16-le", "ignore")

    def _follow(self, address: QUrl) -> None:
        cursor = self.cursorForPosition(self._clicked_at) if self._clicked_at else self.textCursor()
        place = self.viewport().mapToGlobal(self.cursorRect(cursor).bottomLeft())
        index = self._line_at(cursor.position())
        if self._writer.lines[index].shape is Shape.CODE_HEADER:
            QGuiApplication.clipboard().setText(code_at(self._writer.lines, index))
            QToolTip.showText(place, "Copied", self, msecShowTime=1200)
        elif is_web_address(address.toString()):
            QDesktopServices.openUrl(address)
        else:
            QToolTip.showText(place, as_tooltip(f"Only web links open: {address.toString()}"), self)
