"""Lines as plain text: for the clipboard, and for Find."""

import re
from collections.abc import Iterator

from desktopchat.markup.lines import CODE_SHAPES, QUOTE, Line, Runs, Shape, text_of

_COMMAND = re.compile(r"\\(?:begin|end)\{[^}]*\}|\\[a-zA-Z]+")


def to_text(lines: list[Line]) -> str:
    """Formulas are their source, and a table's cells are parted by tabs, as spreadsheets expect."""
    rows: list[str] = []
    for index, line in enumerate(lines):
        if index and _is_set_apart(lines[index - 1], line):
            rows.append("")
        if line.table:
            rows += ["\t".join(text_of(cell).replace("\n", " ") for cell in row) for row in line.table.rows]
        elif line.shape is Shape.CODE:
            rows.append(text_of(line.runs))
        elif line.shape is not Shape.CODE_HEADER:
            margin = "  " * (sum(marker != QUOTE for marker in line.nesting) - bool(line.bullet))
            text = "---" if line.shape is Shape.RULE else text_of(line.runs)
            rows.append(f"{margin}{line.bullet} {text}" if line.bullet else margin + text)
    return "\n".join(rows)


def _is_set_apart(previous: Line, line: Line) -> bool:
    if Shape.PLAIN in (previous.shape, line.shape) or (line.shape is Shape.CODE and previous.shape in CODE_SHAPES):
        return False
    return not (line.bullet and previous.is_in_list)


def passages(line: Line) -> Iterator[Runs]:
    """The stretches of text that a line puts on screen, apart from its bullet. A hit lies within one."""
    if line.table:
        for row in line.table.rows:
            yield from row
    else:
        yield line.runs


def searchable(runs: Runs) -> str:
    """As long as the runs' text, with the LaTeX commands that nobody sees blanked out."""
    return "".join(
        _COMMAND.sub(lambda command: "\0" * len(command[0]), run.text) if run.formula else run.text for run in runs
    )


def searchable_text(lines: list[Line]) -> str:
    return "\n".join(text for line in lines for text in (line.bullet, *map(searchable, passages(line))))


def finder(text: str) -> re.Pattern[str]:
    """The one test of what is a hit, for counting and for marking."""
    return re.compile("[ \u00a0]".join(map(re.escape, re.split("[ \u00a0\n]", text))), re.IGNORECASE)
