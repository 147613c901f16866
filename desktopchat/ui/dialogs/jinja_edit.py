"""A text box for Jinja, with colours, line numbers and an error line."""

import re
from typing import Any

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QResizeEvent, QSyntaxHighlighter, QTextCursor, QTextFormat
from PySide6.QtWidgets import QTextEdit, QWidget

from desktopchat.ui import theme
from desktopchat.ui.fields import TextBox, utf16_length

_OUTSIDE, _IN_CODE, _IN_COMMENT = -1, 0, 1
_OPENER = re.compile(r"\{[{%#][-+]?")
_CODE = re.compile(
    r"""(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|(?P<accent>[-+]?[%}]\})|(?P<number>\b\d+\b)"""
    r"|(?P<keyword>\b(?:(?:end)?(?:if|for|set|macro|generation)|elif|else|in|is|not|and|or|break|continue|true|false|none)\b)"
)


class _Highlighter(QSyntaxHighlighter):
    def highlightBlock(self, text: str) -> None:
        def paint(start: int, end: int, colour: str) -> None:
            self.setFormat(utf16_length(text[:start]), utf16_length(text[start:end]), QColor(getattr(colours, colour)))

        colours, state, position = theme.colours(), self.previousBlockState(), 0
        while position < len(text):
            if state == _IN_COMMENT:
                closer = text.find("#}", position)
                paint(position, end := len(text) if closer < 0 else closer + 2, "muted")
                state, position = _IN_COMMENT if closer < 0 else _OUTSIDE, end
            elif not (match := (_OPENER if state == _OUTSIDE else _CODE).search(text, position)):
                break
            else:
                is_comment = state == _OUTSIDE and match[0][1] == "#"
                paint(*match.span(), "muted" if is_comment else match.lastgroup or "accent")
                state = _IN_COMMENT if is_comment else _OUTSIDE if match.lastgroup == "accent" else _IN_CODE
                position = match.end()
        self.setCurrentBlockState(state)


class _LineNumbers(QWidget):
    def __init__(self, editor: "JinjaEdit") -> None:
        super().__init__(editor)
        self._editor = editor

    def paintEvent(self, event: QPaintEvent) -> None:
        editor, colours = self._editor, theme.colours()
        block = editor.firstVisibleBlock()
        with QPainter(self) as painter:
            while (
                block.isValid()
                and (top := editor.blockBoundingGeometry(block).top() + editor.contentOffset().y()) < self.height()
            ):
                number = block.blockNumber() + 1
                painter.setPen(QColor(colours.error if number == editor.error_line else colours.faint))
                place = QRect(0, int(top), self.width() - 6, self.fontMetrics().height())
                painter.drawText(place, Qt.AlignmentFlag.AlignRight, str(number))
                block = block.next()


class JinjaEdit(TextBox):
    def __init__(self) -> None:
        super().__init__("Template source")
        self.error_line: int | None = None
        self._highlighter = _Highlighter(self.document())
        self._numbers = _LineNumbers(self)
        self.setFont(theme.code_font())
        self.updateRequest.connect(lambda: self._numbers.update())

    def show_error_at(self, line: int | None) -> None:
        self.error_line = line
        mark: Any = QTextEdit.ExtraSelection()
        block = self.document().findBlockByNumber((line or 0) - 1)
        if block.isValid():
            mark.cursor = QTextCursor(block)
            mark.cursor.movePosition(QTextCursor.MoveOperation.EndOfBlock, QTextCursor.MoveMode.KeepAnchor)
            mark.format.setBackground(QColor(theme.colours().error_tint))
            mark.format.setProperty(QTextFormat.Property.FullWidthSelection, True)
        self.setExtraSelections([mark] if block.isValid() else [])
        self._numbers.update()

    def go_to_error(self) -> None:
        if (block := self.document().findBlockByNumber((self.error_line or 0) - 1)).isValid():
            self.setTextCursor(QTextCursor(block))
            self.setFocus()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._numbers.setFont(self.font())
        width = self.fontMetrics().horizontalAdvance("000") + 8
        self.setViewportMargins(width, 0, 0, 0)
        self._numbers.setGeometry(self.viewport().x() - width, self.viewport().y(), width, self.viewport().height())
