"""Markdown as HTML that loads nothing and runs nothing."""

from base64 import b64encode
from html import escape
from itertools import groupby

from desktopchat.markup.lines import Line, Run, Runs, Shape, Table, is_web_address
from desktopchat.markup.maths import SIZE, draw
from desktopchat.markup.stream import MarkdownStream


def to_html(text: str) -> str:
    parts = []
    for is_code, group in groupby(MarkdownStream().lines(text), lambda line: line.shape is Shape.CODE):
        lines = list(group)
        if is_code:
            code = "\n".join(_runs(line.runs) for line in lines)
            parts.append(_placed(lines[0], f"<pre><code>{code}</code></pre>"))
        else:
            parts += [_placed(line, _block(line)) for line in lines]
    return "\n".join(parts) + "\n"


def _placed(line: Line, html: str) -> str:
    if line.indent:
        bullet = f'<span class="bullet">{line.bullet}</span>' if line.bullet else ""
        html = f'<div class="item" style="margin-left:{line.indent * 2}em">{bullet}{html}</div>'
    return "<blockquote>" * line.quotes + html + "</blockquote>" * line.quotes


def _block(line: Line) -> str:
    if line.table:
        return _table(line.table)
    inside = _runs(line.runs, inline=line.shape is not Shape.FORMULA).replace("\n", "<br>")
    return {
        Shape.HEADING: f"<h{line.level}>{inside}</h{line.level}>",
        Shape.CODE_HEADER: f'<div class="language">{inside}</div>',
        Shape.FORMULA: f'<p class="formula">{inside}</p>',
        Shape.RULE: "<hr>",
    }.get(line.shape, f"<p>{inside}</p>")


def _table(table: Table) -> str:
    def row(cells: tuple[Runs, ...], tag: str) -> str:
        aligned = zip(cells, table.alignments, strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align:{side}">{_runs(c)}</{tag}>' for c, side in aligned) + "</tr>"

    return f"<table>{row(table.rows[0], 'th')}{''.join(row(cells, 'td') for cells in table.rows[1:])}</table>"


def _runs(runs: Runs, inline: bool = True) -> str:
    return "".join(_run(run, inline) for run in runs)


def _run(run: Run, inline: bool) -> str:
    html = escape(run.text)
    if run.formula and (drawing := draw(run.formula, inline)):
        style = f"width:{drawing.width / SIZE:.2f}em;vertical-align:{-drawing.below_baseline / SIZE:.2f}em"
        source = f"data:image/svg+xml;base64,{b64encode(drawing.svg.encode()).decode()}"
        html = f'<img alt="{escape(" ".join(run.text.split()))}" style="{style}" src="{source}">'
    for applies, tag in ((run.code, "code"), (run.bold, "strong"), (run.italic, "em"), (run.struck, "s")):
        html = f"<{tag}>{html}</{tag}>" if applies else html
    if is_web_address(run.link):
        return f'<a href="{escape(run.link)}" title="{escape(run.link)}" rel="noreferrer">{html}</a>'
    return f'<span class="{run.syntax}">{html}</span>' if run.syntax else html
