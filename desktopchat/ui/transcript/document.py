"""Writes lines into a document, touching only those that changed."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate

from PySide6.QtCore import QRectF
from PySide6.QtGui import QTextBlockFormat, QTextCursor

from desktopchat.markup.lines import Line, Run
from desktopchat.markup.maths import Drawing
from desktopchat.ui import theme
from desktopchat.ui.paragraphs import utf16_length
from desktopchat.ui.transcript.formulas import Key
from desktopchat.ui.transcript.pictures import FormulaDocument
from desktopchat.ui.transcript.runs import DrawingOf, RunWriter
from desktopchat.ui.transcript.styles import Styles
from desktopchat.ui.transcript.tables import TableWriter


class DocumentWriter:
    def __init__(
        self, document: FormulaDocument, colours: theme.Colours, drawing_of: DrawingOf, for_print: bool = False
    ) -> None:
        self.document = document
        self.styles = Styles(document.defaultFont(), colours, for_print)
        self.runs = RunWriter(document, self.styles, drawing_of)
        self.lines: list[Line] = []
        # Where each line's text ends in the document.
        self.ends: list[int] = []
        self.tables: dict[int, TableWriter] = {}
        self.width = 700.0
        # How far right the widest formula of a line reaches.
        self._reaches: dict[int, float] = {}
        # The line, and the row of its table, where each formula is still source.
        self._undrawn: defaultdict[Key, set[tuple[int, int]]] = defaultdict(set)

    def write(self, lines: list[Line]) -> bool:
        """Returns whether anything changed."""
        first = min(len(lines), len(self.lines))
        # What changes is nearly always the end, and comparing lists is quick.
        if self.lines[: (start := max(first - 32, 0))] != lines[:start]:
            start = 0
        first = next((n for n in range(start, first) if lines[n] != self.lines[n]), first)
        if first == len(lines) == len(self.lines):
            return False
        grows = first < len(lines) and first in self.tables and _is_same_table(self.lines[first], lines[first])
        with self._editing() as cursor:
            self._keep(cursor, first + grows)
            self.lines = lines
            if grows:
                self._fill_table(first)
                self.ends[first] = self.document.characterCount() - 1
            cursor.movePosition(QTextCursor.MoveOperation.End)
            for index in range(len(self.ends), len(lines)):
                self._write_line(cursor, index)
                self.ends.append(cursor.position())
        return True

    def redraw(self, drawings: Mapping[Key, Drawing]) -> bool:
        """Puts formulas in place of their source. Returns whether any was here."""
        rows: defaultdict[int, set[int]] = defaultdict(set)
        for key in drawings.keys() & self._undrawn.keys():
            self.runs.take(key, drawings[key])
            for index, row in self._undrawn.pop(key):
                if index < len(self.lines):
                    rows[index].add(row)
        if not rows:
            return False
        changes = [0] * len(self.lines)
        with self._editing() as cursor:
            for index in sorted(rows, reverse=True):
                line = self.lines[index]
                if table := self.tables.get(index):
                    changes[index] = sum(table.swap_in_pictures(cursor, row) for row in rows[index])
                    table.fit(self.width)
                else:
                    changes[index] = self.runs.swap_in_pictures(cursor, self.text_start(index), line.runs, line.shape)
                    self._note_reach(index)
        self.ends = [end + shift for end, shift in zip(self.ends, accumulate(changes), strict=True)]
        return True

    def resize(self, width: float) -> None:
        self.width = width
        with self._editing():
            for table in self.tables.values():
                table.fit(width)

    def overhang(self, index: int) -> int:
        """By how much a line is wider than the page."""
        right = self.tables[index].right if index in self.tables else self._reaches.get(index, 0)
        return max(int(right - self.width), 0)

    def text_start(self, index: int) -> int:
        """The position after a line's bullet. Not for tables."""
        bullet = self.lines[index].bullet
        return (self.ends[index - 1] + 1 if index else 0) + (utf16_length(bullet) + 2 if bullet else 0)

    def line_at(self, position: int) -> int:
        return min(bisect_left(self.ends, position), len(self.lines) - 1)

    def rect_of(self, index: int) -> QRectF:
        if table := self.tables.get(index):
            return table.rect()
        return self.document.documentLayout().blockBoundingRect(self.document.findBlock(self.ends[index]))

    def lines_between(self, top: float, bottom: float) -> range:
        indexes = range(len(self.lines))
        first = bisect_left(indexes, top, key=lambda index: self.rect_of(index).bottom())
        return range(first, bisect_left(indexes, bottom, first, key=lambda index: self.rect_of(index).top()))

    @contextmanager
    def _editing(self) -> Iterator[QTextCursor]:
        """Everything within is laid out once, at the end."""
        cursor = QTextCursor(self.document)
        cursor.beginEditBlock()
        try:
            yield cursor
        finally:
            cursor.endEditBlock()

    def _keep(self, cursor: QTextCursor, count: int) -> None:
        """Removes all lines but the first `count`."""
        cursor.setPosition(self.ends[count - 1] if count else 0)
        block, style = cursor.blockFormat(), cursor.blockCharFormat()
        cursor.movePosition(QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor)
        if cursor.hasSelection():
            cursor.removeSelectedText()
            if count and cursor.atBlockStart():
                # An empty paragraph, such as the one after a table, takes the format of what is removed after it.
                cursor.setBlockFormat(block)
                if count - 1 not in self.tables:
                    cursor.setBlockCharFormat(style)
        for index in range(count, len(self.ends)):
            self.tables.pop(index, None)
            self._reaches.pop(index, None)
        del self.ends[count:]

    def _write_line(self, cursor: QTextCursor, index: int) -> None:
        line, previous = self.lines[index], self.lines[index - 1] if index else None
        if line.table:
            if not index:
                cursor.setBlockFormat(_collapsed())
            gap, margin = self.styles.gap(previous, line), self.styles.margin(line)
            self.tables[index] = TableWriter(cursor, self.runs, line.table, gap, margin)
            self._fill_table(index)
            cursor.movePosition(QTextCursor.MoveOperation.End)
            cursor.setBlockFormat(_collapsed())
            return
        block, style = self.styles.block(previous, line), self.styles.char(Run(""), line.shape, line.level)
        if previous:
            cursor.insertBlock(block, style)
        else:
            cursor.setBlockFormat(block)
            cursor.setBlockCharFormat(style)
        if line.bullet:
            cursor.insertText(f"\t{line.bullet}\t", self.styles.marker(line.bullet))
        for key in self.runs.write(cursor, line.runs, line.shape, line.level):
            self._undrawn[key].add((index, 0))
        self._note_reach(index)

    def _fill_table(self, index: int) -> None:
        table = self.lines[index].table
        assert table
        for key, row in self.tables[index].write(table):
            self._undrawn[key].add((index, row))
        self.tables[index].fit(self.width)

    def _note_reach(self, index: int) -> None:
        line = self.lines[index]
        if any(run.formula for run in line.runs):
            self._reaches[index] = self.styles.margin(line) + self.runs.picture_width(line.runs, line.shape)


def _is_same_table(old: Line, new: Line) -> bool:
    return bool(old.table and new.table and (old.nesting, old.table.alignments) == (new.nesting, new.table.alignments))


def _collapsed() -> QTextBlockFormat:
    block = QTextBlockFormat()
    block.setLineHeight(1, QTextBlockFormat.LineHeightTypes.FixedHeight.value)
    return block
