"""The user's own text: code is drawn as code, and everything else stays as it was typed."""

import re
from collections.abc import Iterator

from desktopchat.markup.lines import Line, Run, Runs, Shape

_OPENING_FENCE = re.compile(r"[ \t]*(?:(`{3,})([^`]*)|(~{3,})([\w+#-]*)\s*)")
_CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`)(.{1,2000}?)(?<!`)\1(?!`)")


def typed_lines(text: str, coloured: bool = True) -> list[Line]:
    lines: list[Line] = []
    rows = iter(text.split("\n"))
    for row in rows:
        opening = _OPENING_FENCE.fullmatch(row)
        # A row of tildes is as often a divider, so it needs its partner.
        if opening and (opening[1] or opening[4] or text.find(opening[3]) + len(opening[3]) <= text.rfind(opening[3])):
            # The highlighter is slow to import, and most messages have no code.
            from desktopchat.markup.highlight import code_block

            code = "".join(f"{each}\n" for each in _until(opening[1] or opening[3], rows))
            lines += code_block(code, opening[2] or opening[4] or "", coloured=coloured)
        else:
            lines.append(Line(Shape.PLAIN, _runs(row)))
    return lines


def _until(fence: str, rows: Iterator[str]) -> Iterator[str]:
    for row in rows:
        code = row.rstrip().rstrip(fence[0])
        # People also close a block at the end of its last line.
        if row.rstrip().endswith(fence) and not (code.strip() and (fence in code or fence[0] == "~")):
            yield from [code] if code.strip() else []
            return
        yield row


def _runs(row: str) -> Runs:
    runs, end = [], 0
    for span in _CODE_SPAN.finditer(row):
        if span[2].strip():
            runs += [Run(row[end : span.start()]), Run(span[2], code=True)]
            end = span.end()
    return (*runs, Run(row[end:]))
