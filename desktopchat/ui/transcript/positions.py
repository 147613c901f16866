"""Between the lines and the document: where a text is found, and what a selection holds."""

import re
from collections.abc import Iterator

from PySide6.QtGui import QTextCursor, QTextDocument

from desktopchat.markup.lines import Line, Run, Runs, Shape, Table
from desktopchat.markup.plain import passages, searchable
from desktopchat.ui.paragraphs import utf16_length
from desktopchat.ui.transcript.document import DocumentWriter
from desktopchat.ui.transcript.runs import placed
from desktopchat.ui.transcript.tables import TableWriter


def find(writer: DocumentWriter, finder: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    """The start and end of each hit that `searchable_text` has. One in a formula's source covers its picture."""
    for index, line in enumerate(writer.lines):
        if finder.search(line.bullet):
            start = writer.text_start(index) - utf16_length(line.bullet) - 1
            yield from _hits(writer.document, start, (Run(line.bullet),), finder)
        for number, runs in enumerate(passages(line)):
            if not finder.search(searchable(runs)):
                continue
            if line.table:
                start = writer.tables[index].position_of(*divmod(number, len(line.table.alignments)))
            else:
                start = writer.text_start(index)
            yield from _hits(writer.document, start, runs, finder)


def _hits(document: QTextDocument, position: int, runs: Runs, finder: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    text = searchable(runs)
    if utf16_length(text) == len(text) and not any(run.formula for run in runs):
        yield from ((position + hit.start(), position + hit.end()) for hit in finder.finditer(text))
        return
    characters: list[tuple[int, int]] = []
    for run, start, end in placed(document, position, runs):
        if run.formula and end - start == 1:
            characters += [(start, end)] * len(run.text)
            continue
        for character in run.text:
            characters.append((start, start := start + utf16_length(character)))
    yield from ((characters[hit.start()][0], characters[hit.end() - 1][1]) for hit in finder.finditer(text))


def excerpt(writer: DocumentWriter, selection: QTextCursor) -> list[Line]:
    """The selected part of the lines. A part of one paragraph or cell is only text, without what it is inside."""
    if not selection.hasSelection() or not writer.lines:
        return []
    start, end, lines = selection.selectionStart(), selection.selectionEnd(), []
    for index in range(writer.line_at(start), writer.line_at(end) + 1):
        line = writer.lines[index]
        if table := writer.tables.get(index):
            lines += _of_table(writer.document, line, table, selection)
            continue
        position = writer.text_start(index)
        runs = _cut(writer.document, position, line.runs, start, end)
        if start == writer.ends[index] and not lines:
            # Only its line break is selected.
            continue
        lines.append(line._replace(runs=runs, bullet=line.bullet if start <= position < end else ""))
    if len(lines) == 1 and not lines[0].table and (not lines[0].bullet or start >= writer.text_start(index)):
        return [lines[0]._replace(nesting=(), bullet="")]
    return lines


def _of_table(document: QTextDocument, line: Line, writer: TableWriter, selection: QTextCursor) -> list[Line]:
    start, end, table, grid = selection.selectionStart(), selection.selectionEnd(), writer.table, writer.grid
    if end < grid.firstPosition() or start > grid.lastPosition():
        return []
    corners = grid.cellAt(selection.anchor()), grid.cellAt(selection.position())
    if not all(cell.isValid() for cell in corners):
        # Qt selects all of a table that a selection runs into.
        return [line]
    (top, bottom), (left, right) = sorted(cell.row() for cell in corners), sorted(cell.column() for cell in corners)
    if (top, left) == (bottom, right):
        return [Line(Shape.PARAGRAPH, _cut(document, writer.position_of(top, left), table.rows[top][left], start, end))]
    rows = tuple(row[left : right + 1] for row in table.rows[top : bottom + 1])
    return [Line(Shape.TABLE, table=Table(rows, table.alignments[left : right + 1]))]


def _cut(document: QTextDocument, position: int, runs: Runs, start: int, end: int) -> Runs:
    kept = []
    for run, run_start, run_end in placed(document, position, runs):
        if start <= run_start and run_end <= end:
            kept.append(run)
        elif start < run_end and run_start < end:
            units = run.text.encode("utf-16-le", "surrogatepass")
            part = units[2 * max(start - run_start, 0) : 2 * (end - run_start)].decode("utf-16-le", "ignore")
            kept.append(run._replace(text=part, formula=""))
    return tuple(kept)
