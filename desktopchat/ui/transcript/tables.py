"""One table in a document. Its columns are never squeezed until words break: the table gets wider than the page."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import (
    QColor,
    QTextBlockFormat,
    QTextCharFormat,
    QTextCursor,
    QTextFrameFormat,
    QTextLength,
    QTextTableFormat,
)

from desktopchat.markup.lines import Row, Runs, Shape, Table, is_right_to_left
from desktopchat.ui.transcript.formulas import Key
from desktopchat.ui.transcript.runs import RunWriter
from desktopchat.ui.transcript.styles import direction

_ALIGNMENTS = {
    "": Qt.AlignmentFlag.AlignLeading,
    "left": Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignAbsolute,
    "center": Qt.AlignmentFlag.AlignHCenter,
    "right": Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignAbsolute,
}
# In ems.
_PADDING = 0.45
_NARROWEST_PROSE = 8
_LONGEST_WORD = 18
BORDERS = 3


class Span(NamedTuple):
    """The widths that suit a cell or a column."""

    least: int
    most: int


def spans_of(writer: RunWriter, row: Row, is_header: bool) -> list[Span]:
    em, spans = writer.styles.em, []
    padding = 2 * _PADDING * em + 4
    for runs in row:
        word, line = writer.measure(_styled(runs, is_header))
        prose = 0 if is_header else min(line, _NARROWEST_PROSE * em)
        least = max(min(word, _LONGEST_WORD * em), prose, writer.picture_width(runs, Shape.TABLE))
        spans.append(Span(math.ceil(least + padding), math.ceil(max(least, line) + padding)))
    return spans


def column_spans(rows: Iterable[list[Span]]) -> list[Span]:
    return [Span(*map(max, zip(*cells, strict=True))) for cells in zip(*rows, strict=True)]


def _styled(runs: Runs, is_header: bool) -> Runs:
    return tuple(run._replace(bold=True) for run in runs) if is_header else runs


class TableWriter:
    def __init__(self, cursor: QTextCursor, writer: RunWriter, table: Table, top: float, left: float) -> None:
        self._writer = writer
        self._left = left
        self._spans: list[list[Span]] = []
        self._widths: list[int] = []
        self.table = table._replace(rows=())
        self._style = style = QTextTableFormat()
        style.setBorder(1)
        style.setBorderCollapse(True)
        style.setBorderStyle(QTextFrameFormat.BorderStyle.BorderStyle_Solid)
        style.setBorderBrush(QColor(writer.styles.colours.strong_line))
        style.setCellSpacing(0)
        style.setCellPadding(writer.styles.em * _PADDING)
        style.setHeaderRowCount(1)
        style.setTopMargin(top)
        style.setLeftMargin(left)
        self.grid = cursor.insertTable(len(table.rows), len(table.alignments), style)

    @property
    def right(self) -> float:
        return self._left + sum(self._widths) + BORDERS

    def write(self, table: Table) -> Iterator[tuple[Key, int]]:
        """Writes the rows from the first that differs. Yields each formula that is not drawn yet, with its row."""
        old, grid = self.table.rows, self.grid
        shared = min(len(old), len(table.rows))
        first = next((n for n in range(shared) if old[n] != table.rows[n]), shared)
        if old:
            # Added before the old ones go, since a table with no rows is deleted.
            grid.appendRows(len(table.rows) - first)
            grid.removeRows(first, len(old) - first)
        self.table = table
        self._spans[first:] = [spans_of(self._writer, table.rows[n], not n) for n in range(first, len(table.rows))]
        for row in range(first, len(table.rows)):
            look = QTextCharFormat()
            look.setVerticalAlignment(QTextCharFormat.VerticalAlignment.AlignMiddle)
            if not row:
                look.setBackground(QColor(self._writer.styles.colours.raised))
            for column, runs in enumerate(table.rows[row]):
                (cell := grid.cellAt(row, column)).setFormat(look)
                block, inside = QTextBlockFormat(), cell.firstCursorPosition()
                block.setAlignment(_ALIGNMENTS[table.alignments[column]])
                block.setLayoutDirection(direction(is_right_to_left(runs)))
                inside.setBlockFormat(block)
                yield from ((key, row) for key in self._writer.write(inside, _styled(runs, not row), Shape.TABLE))

    def swap_in_pictures(self, cursor: QTextCursor, row: int) -> int:
        if row >= len(self.table.rows):
            return 0
        self._spans[row] = spans_of(self._writer, self.table.rows[row], not row)
        return sum(
            self._writer.swap_in_pictures(cursor, self.position_of(row, column), runs, Shape.TABLE)
            for column, runs in enumerate(self.table.rows[row])
        )

    def rect(self) -> QRectF:
        # Qt gives the size with the margin, but from the corner of the first cell's text.
        frame = self.grid.document().documentLayout().frameBoundingRect(self.grid)
        top = frame.top() - self._style.cellPadding() - 2
        return QRectF(self._left, top, self.right - self._left, frame.height() - self._style.topMargin() + 2)

    def position_of(self, row: int, column: int) -> int:
        return self.grid.cellAt(row, column).firstPosition()

    def fit(self, page_width: float) -> None:
        spans = column_spans(self._spans)
        least, most = sum(span.least for span in spans), sum(span.most for span in spans)
        share = min(max((page_width - self._left - BORDERS - least) / max(most - least, 1), 0), 1)
        widths = [span.least + int((span.most - span.least) * share) for span in spans]
        if widths != self._widths:
            self._widths = widths
            self._style.setColumnWidthConstraints([QTextLength(QTextLength.Type.FixedLength, each) for each in widths])
            self.grid.setFormat(self._style)
