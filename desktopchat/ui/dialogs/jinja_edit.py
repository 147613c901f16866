"""A text box for Jinja, with colours, line numbers and an error line."""

import re
from typing import Any

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QResizeEvent, QSyntaxHighlighter, QTextCursor, QTextFormat
from PySide6.QtWidgets import QTextEdit, QWidget

from desktopchat.ui import theme
from desktopchat.ui.fields import TextBox, utf16_length

_OUTSIDE, _CODE, _COMMENT, _SINGLE_QUOTES, _DOUBLE_QUOTES = range(-1, 4)
_KEYWORDS = r"\b((end)?(if|for|set|macro|generation)|elif|else|in|is|not|and|or|break|continue|true|false|none)\b"
# For each state: what to look for, the colour that it gets, and the state that follows. States carry across lines.
_RULES = {
    _OUTSIDE: [(r"\{#", "muted", _COMMENT), (r"\{[{%][-+]?", "accent", _CODE)],
    _CODE: [
        (r"[-+]?[%}]\}", "accent", _OUTSIDE),
        (r"'", "string", _SINGLE_QUOTES),
        (r'"', "string", _DOUBLE_QUOTES),
        (r"\b\d+\b", "number", _CODE),
        (_KEYWORDS, "keyword", _CODE),
    ],
    _COMMENT: [(r"#\}", "muted", _OUTSIDE), (r"[^#]+|#", "muted", _COMMENT)],
    _SINGLE_QUOTES: [(r"'", "string", _CODE), (r"\\.?|[^'\\]+", "string", _SINGLE_QUOTES)],
    _DOUBLE_QUOTES: [(r'"', "string", _CODE), (r'\\.?|[^"\\]+', "string", _DOUBLE_QUOTES)],
}
_PATTERNS = {
    state: re.compile("|".join(f"(?P<rule{index}>{rule[0]})" for index, rule in enumerate(rules)))
    for state, rules in _RULES.items()
}


class _Highlighter(QSyntaxHighlighter):
    def highlightBlock(self, text: str) -> None:
        colours, state, position, offset = theme.colours(), self.previousBlockState(), 0, 0
        while match := _PATTERNS[state].search(text, position):
            _, colour, state = _RULES[state][int(str(match.lastgroup).removeprefix("rule"))]
            start = offset + utf16_length(text[position : match.start()])
            position, offset = match.end(), start + utf16_length(match[0])
            self.setFormat(start, offset - start, QColor(getattr(colours, colour)))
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
