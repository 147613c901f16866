"""Fits to paper what the window would scroll sideways: wide tables and long formulas."""

import re
from collections.abc import Iterator

from desktopchat.markup.lines import Line, Run, Runs, Shape, Table
from desktopchat.markup.maths import draw
from desktopchat.ui.transcript.document import DocumentWriter
from desktopchat.ui.transcript.runs import key_of
from desktopchat.ui.transcript.tables import BORDERS, column_spans, spans_of

# A formula that would have to be smaller than this is printed as its source.
_SMALLEST_SCALE = 0.6
_LATEX_TOKEN = re.compile(r"\\[a-zA-Z]+|\\.|.", re.DOTALL)
_OPENERS, _CLOSERS = ("{", "\\left", "\\begin"), ("}", "\\right", "\\end")
_OPERATORS = (
    *"=+-<>",
    "\\le",
    "\\leq",
    "\\ge",
    "\\geq",
    "\\approx",
    "\\cdot",
    "\\times",
    "\\pm",
    "\\Rightarrow",
    "\\to",
)
_ROWS = re.compile(r"\\begin\{(align|aligned|split|gather)\*?\}(.*)\\end\{\1\*?\}", re.DOTALL)


def printable(writer: DocumentWriter, lines: list[Line]) -> Iterator[Line]:
    for line in lines:
        room = writer.width - writer.styles.margin(line)
        if line.table:
            rows = (tuple(_fitted(writer, cell, line.shape, room / 2) for cell in row) for row in line.table.rows)
            bands = _bands(writer, line.table._replace(rows=tuple(rows)), room)
            yield from (line._replace(table=band) for band in bands)
        else:
            yield line._replace(runs=_fitted(writer, line.runs, line.shape, room))


def _bands(writer: DocumentWriter, table: Table, room: float) -> Iterator[Table]:
    """As many columns at a time as fit. Each band repeats the first column, which names the rows."""
    spans = column_spans(spans_of(writer.runs, row, not number) for number, row in enumerate(table.rows))
    widths, bands = [span.least for span in spans], [[0]]
    for column in range(1, len(widths)):
        if sum(widths[each] for each in bands[-1]) + widths[column] > room - BORDERS:
            bands.append([0] if widths[0] + widths[column] <= room - BORDERS else [])
        bands[-1].append(column)
    for band in bands:
        rows = tuple(tuple(row[column] for column in band) for row in table.rows)
        yield Table(rows, tuple(table.alignments[column] for column in band))


def _fitted(writer: DocumentWriter, runs: Runs, shape: Shape, room: float) -> Runs:
    """A long formula becomes one picture for each term, and the line breaks between them."""

    def width(run: Run) -> float:
        drawing = draw(*key_of(run, shape)) if run.formula else None
        return drawing.width * writer.runs.natural_scale if drawing else 0

    fitted: list[Run] = []
    for run in runs:
        if (whole := width(run)) <= room:
            fitted.append(run)
            continue
        terms = [run._replace(text=term, formula=term.strip()) for term in _terms(run.formula)]
        if all(0 < width(term) <= room for term in terms if term.formula):
            fitted += terms
        elif whole * _SMALLEST_SCALE <= room and shape is not Shape.TABLE:
            writer.runs.shrink(key_of(run, shape), room - 1)
            fitted.append(run)
        else:
            fitted.append(run._replace(formula=""))
    return tuple(fitted)


def _terms(formula: str) -> Iterator[str]:
    """Cut before each operator that is inside nothing. The end of a row is a term of its own, a line break."""
    rows = _ROWS.fullmatch(formula)
    term, depth, previous = "", 0, ""
    for token in _LATEX_TOKEN.findall(rows[2] if rows else formula):
        depth += (token in _OPENERS) - (token in _CLOSERS)
        if not depth and token == "\\\\":
            yield from (term, "\n")
            term = ""
        elif not depth and token in _OPERATORS and term.strip() and previous not in (*_OPERATORS, *"^_(["):
            yield term
            # With nothing before it, a minus would be spaced as a sign.
            term = "{}" + token
        elif depth or token != "&":
            term += token
        previous = token.strip() or previous
    yield term
