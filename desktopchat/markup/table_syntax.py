"""The parser rule for tables. GitHub's cuts cells at a pipe in code or maths, and drops those past the last column."""

import re
from functools import lru_cache

from markdown_it.rules_block import StateBlock

from desktopchat.markup.formula_syntax import INLINE_MATHS, line_at

# Short rows are filled up with empty cells, so a small text could otherwise ask for millions. The rest is text.
MOST_COLUMNS = 100
MOST_CELLS = 20_000
_OTHER_BLOCK = re.compile(r"`{3,}[^`]*$|~~~|>|(?:[-+*]|\d+[.)])[ \t]")
_RULE_CELL = re.compile(r"\s*(:?)-+(:?)\s*")
_ALIGNMENTS = {("", ""): "", (":", ""): "left", (":", ":"): "center", ("", ":"): "right"}
_PIPE = re.compile(r"\\.|(?P<pipe>\|)")
_PIPE_OUTSIDE_SPANS = re.compile(
    rf"(?<!`)(?P<ticks>`+)(?!`).{{1,2000}}?(?<!`)(?P=ticks)(?!`)|{INLINE_MATHS.pattern}|{_PIPE.pattern}"
)
_SPACED_PIPE = re.compile(r"(?<!\S)(?P<pipe>\|)(?!\S)")


def table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Gives one token, whose `meta` has the source of each cell."""

    def belongs(number: int) -> bool:
        return number < end and state.sCount[number] >= state.blkIndent and not state.is_code_block(number)

    if "|" not in (header := line_at(state, start)) or state.is_code_block(start) or not belongs(start + 1):
        return False
    alignments = _alignments(line_at(state, start + 1))
    if not 0 < len(alignments) <= MOST_COLUMNS or len(_split(header, len(alignments))) != len(alignments):
        return False
    if _OTHER_BLOCK.match(header):
        return False
    if silent:
        return True
    parent, state.parentType = state.parentType, "table"
    rows, number, enders = [header], start + 2, state.md.block.ruler.getRules("blockquote")
    while len(rows) < MOST_CELLS // len(alignments) and belongs(number) and (row := line_at(state, number)).strip():
        if not row.startswith("|") and any(ends_table(state, number, end, True) for ends_table in enders):
            break
        rows.append(row)
        number += 1
    state.parentType, state.line = parent, number
    token = state.push("table", "table", 0)
    token.map = [start, number]
    token.meta = {"alignments": alignments, "rows": [_cells(row, len(alignments)) for row in rows]}
    return True


def _alignments(rule: str) -> tuple[str, ...]:
    if len(rule) < 2 or rule.startswith(("- ", "-\t")):
        return ()
    cells = [_RULE_CELL.fullmatch(cell) for cell in _split_at(_PIPE, rule)]
    return tuple(_ALIGNMENTS[cell[1], cell[2]] for cell in cells if cell) if all(cells) else ()


def _split_at(pipes: re.Pattern[str], row: str) -> list[str]:
    row = row.strip()
    cuts = [-1, *(match.start() for match in pipes.finditer(row) if match["pipe"]), len(row)]
    cells = [row[cuts[n] + 1 : cuts[n + 1]] for n in range(len(cuts) - 1)]
    return cells[not cells[0] : len(cells) - (not cells[-1])]


def _split(row: str, columns: int) -> list[str]:
    """The first reading that gives the row its number of cells."""
    likeliest = _split_at(_PIPE_OUTSIDE_SPANS, row)
    if len(likeliest) == columns:
        return likeliest
    other = _split_at(_SPACED_PIPE if len(likeliest) > columns else _PIPE, row)
    return other if len(other) == columns else likeliest


@lru_cache(maxsize=8192)
def _cells(row: str, columns: int) -> tuple[str, ...]:
    cells = _split(row, columns)
    cells[columns - 1 :] = ["|".join(cells[columns - 1 :])]
    return (*(cell.strip() for cell in cells), *[""] * (columns - len(cells)))
