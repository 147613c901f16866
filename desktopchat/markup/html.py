"""Lines as HTML that loads nothing and runs nothing."""

from base64 import b64encode
from html import escape
from itertools import groupby

from desktopchat.markup.lines import (
    BULLETS,
    QUOTE,
    Line,
    Row,
    Run,
    Runs,
    Shape,
    Table,
    is_right_to_left,
    is_web_address,
)
from desktopchat.markup.maths import SIZE, draw

# Another program's document has no style sheet of ours.
_PASTED_STYLES = {
    "<table>": '<table border="1" cellspacing="0" cellpadding="4" style="border-collapse:collapse">',
    "<code>": '<code style="font-family:Consolas,Menlo,monospace">',
    '<p class="plain"': '<p style="white-space:pre-wrap"',
}


def to_html(lines: list[Line]) -> str:
    """For a page with the export's style sheet. Waits for its formulas to be drawn."""
    return _Writer(draws_formulas=True).write(lines)


def to_pasted_html(lines: list[Line]) -> str:
    """For the clipboard. Formulas are their source, and code has no title."""
    html = _Writer(draws_formulas=False).write(
        [line._replace(runs=()) if line.shape is Shape.CODE_HEADER else line for line in lines]
    )
    for tag, styled in _PASTED_STYLES.items():
        html = html.replace(tag, styled)
    return html


def _container(marker: str) -> str:
    return "blockquote" if marker == QUOTE else "ol" if marker[0].isdigit() else "ul"


def _direction(is_reversed: bool) -> str:
    return ' dir="rtl"' if is_reversed else ""


class _Writer:
    def __init__(self, draws_formulas: bool) -> None:
        self._draws_formulas = draws_formulas
        self._parts: list[str] = []
        self._open: list[str] = []

    def write(self, lines: list[Line]) -> str:
        for shape, group in groupby(lines, lambda line: line.shape):
            if shape is Shape.CODE:
                self._nest((code := list(group))[0])
                self._parts += ["<pre><code>", "\n".join(self._runs(line.runs) for line in code), "</code></pre>\n"]
            elif shape is Shape.PLAIN:
                self._nest((typed := list(group))[0])
                text = "<br>".join(self._runs(line.runs) for line in typed)
                self._parts.append(f'<p class="plain" dir="auto">{text}</p>\n')
            else:
                for line in group:
                    self._nest(line)
                    self._parts += [self._block(line), "\n"]
        self._nest(Line(Shape.PARAGRAPH))
        return "".join(self._parts)

    def _nest(self, line: Line) -> None:
        """Closes and opens lists and quotes until they are those that `line` is in."""
        wanted, shared = [_container(marker) for marker in line.nesting], 0
        while shared < min(len(wanted), len(self._open)) and wanted[shared] == self._open[shared]:
            shared += 1
        for tag in reversed(self._open[shared:]):
            self._parts.append("</blockquote>" if tag == "blockquote" else f"</li></{tag}>")
        direction = _direction(line.is_right_to_left)
        if line.bullet and shared == len(wanted):
            self._parts += ["</li>", _item(line.bullet)]
        for marker in line.nesting[shared:]:
            start = f' start="{marker[:-1]}"' if marker[0].isdigit() else ""
            self._parts += [f"<{_container(marker)}{start}{direction}>", "" if marker == QUOTE else _item(marker)]
        self._open = wanted

    def _block(self, line: Line) -> str:
        if line.table:
            return f'<div class="wide"{_direction(line.is_right_to_left)}>{self._table(line.table)}</div>'
        inside, direction = self._runs(line.runs, line.shape is not Shape.FORMULA), _direction(line.is_right_to_left)
        if line.bullet and line.bullet not in BULLETS and not line.bullet[0].isdigit():
            inside = f"{escape(line.bullet)} {inside}"
        return {
            Shape.HEADING: f"<h{line.level}{direction}>{inside}</h{line.level}>",
            Shape.CODE_HEADER: f'<div class="language">{inside}</div>',
            Shape.FORMULA: f'<p class="formula">{inside}</p>',
            Shape.RULE: "<hr>",
        }.get(line.shape, f"<p{direction}>{inside}</p>")

    def _table(self, table: Table) -> str:
        def row(cells: Row, tag: str) -> str:
            opened = (
                f'<{tag}{_direction(is_right_to_left(cell))} style="text-align:{side or "start"}">{self._runs(cell)}'
                for cell, side in zip(cells, table.alignments, strict=True)
            )
            return "<tr>" + "".join(f"{cell}</{tag}>" for cell in opened) + "</tr>"

        return f"<table>{row(table.rows[0], 'th')}{''.join(row(cells, 'td') for cells in table.rows[1:])}</table>"

    def _runs(self, runs: Runs, inline: bool = True) -> str:
        return "".join(self._run(run, inline) for run in runs if run.text)

    def _run(self, run: Run, inline: bool) -> str:
        html = escape(run.text).replace("\n", "<br>")
        if run.formula and self._draws_formulas and (drawing := draw(run.formula, inline)):
            style = f"width:{drawing.width / SIZE:.2f}em;vertical-align:{-drawing.below_baseline / SIZE:.2f}em"
            source = f"data:image/svg+xml;base64,{b64encode(drawing.svg.encode()).decode()}"
            html = f'<img alt="{escape(" ".join(run.text.split()))}" style="{style}" src="{source}">'
        tags = {"code": run.code, "strong": run.bold, "em": run.italic, "s": run.struck, "sup": run.raised}
        for tag in filter(tags.get, tags):
            html = f"<{tag}>{html}</{tag}>"
        if is_web_address(run.link):
            return f'<a href="{escape(run.link)}" title="{escape(run.link)}" rel="noreferrer">{html}</a>'
        return f'<span class="{run.syntax}">{html}</span>' if run.syntax else html


def _item(marker: str) -> str:
    if marker[0].isdigit():
        return f'<li value="{marker[:-1]}">'
    return "<li>" if marker in BULLETS else '<li class="own-marker" style="list-style:none">'
