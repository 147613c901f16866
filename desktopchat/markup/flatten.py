"""From markdown-it's tokens to lines."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from markdown_it.token import Token

from desktopchat.markup.highlight import code_block
from desktopchat.markup.lines import BULLETS, QUOTE, TICKED, UNTICKED, Line, Row, Run, Runs, Shape, Table
from desktopchat.markup.parser import IN_CELL, markdown

_STYLES = {"strong": "bold", "em": "italic", "s": "struck"}
_BARE_ADDRESS = re.compile(r"(https?://[^\s<>]*[^\s<>.,;:!?'\")\]])")
_TASK = re.compile(r"\[([ xX])\](?: +|$)")


class Flattener:
    """`starts` lists the places where the source could be cut and each side parsed alone."""

    def __init__(self, tokens: Sequence[Token], ones: int | None = 0, coloured: bool = True) -> None:
        """`ones` continues a list that was cut."""
        self.lines: list[Line] = []
        # A source line, the count of lines before it, and the `ones` to continue with.
        self.starts: list[tuple[int, int, int | None]] = []
        # For each open list, how many items it has had if all were numbered 1. Only such a list is renumbered.
        self._ones: list[int | None] = []
        self._nesting: list[str] = []
        self._bullet = ""
        self._coloured = coloured
        self._tokens = iter(tokens)
        for index, token in enumerate(self._tokens):
            if token.type in ("ordered_list_open", "bullet_list_open"):
                self._ones.append(0 if index else ones)
                continue
            if token.map and token.level == (token.type == "list_item_open"):
                self.starts.append((token.map[0], len(self.lines), self._ones[0] if self._ones else 0))
            self._take(token)

    def _add(self, shape: Shape, runs: Runs = (), level: int = 0, table: Table | None = None) -> None:
        self.lines.append(Line(shape, runs, tuple(self._nesting), self._bullet, level, table))
        self._bullet = ""

    def _add_lone_bullet(self) -> None:
        if self._bullet:
            self._add(Shape.PARAGRAPH)

    def _enter(self, marker: str) -> None:
        self._add_lone_bullet()
        self._nesting.append(marker)
        self._bullet = "" if marker == QUOTE else marker

    def _take(self, token: Token) -> None:
        match token.type:
            case "ordered_list_close" | "bullet_list_close":
                self._ones.pop()
            case "list_item_open":
                self._enter(self._marker(token))
            case "footnote_open":
                self._enter(f"[{token.info}]")
            case "blockquote_open":
                self._enter(QUOTE)
            case "list_item_close" | "footnote_close" | "blockquote_close":
                self._add_lone_bullet()
                self._nesting.pop()
            case "inline" if token.info:
                # An item too deep to be nested any further.
                self._enter(token.info if token.info[0].isdigit() else BULLETS[-1])
                self._add_paragraph(token)
                self._nesting.pop()
            case "inline":
                self._add_paragraph(token)
            case "heading_open":
                self._add(Shape.HEADING, tuple(_runs(next(self._tokens))), level=int(token.tag[1]))
            case "fence" | "code_block":
                self._add_lone_bullet()
                self.lines += code_block(token.content, token.info, tuple(self._nesting), self._coloured)
            case "maths_block":
                rest = (Run(token.info),) if token.info.strip() else ()
                runs = (Run(token.markup, formula=token.content), *rest)
                self._add(Shape.FORMULA if token.content else Shape.PARAGRAPH, runs)
            case "hr":
                self._add_lone_bullet()
                self._add(Shape.RULE)
            case "table":
                self._add_lone_bullet()
                self._add(Shape.TABLE, table=Table(tuple(map(_row, token.meta["rows"])), token.meta["alignments"]))

    def _marker(self, item: Token) -> str:
        if not item.info:
            return BULLETS[(len(self._ones) - 1) % len(BULLETS)]
        ones = self._ones[-1]
        self._ones[-1] = ones + 1 if ones is not None and item.info == "1" else None
        return f"{self._ones[-1] or item.info}{item.markup}"

    def _add_paragraph(self, inline: Token) -> None:
        runs = tuple(_runs(inline))
        if self._bullet and runs and _TASK.match(inline.content) and (task := _TASK.match(runs[0].text)):
            box, rest = UNTICKED if task[1] == " " else TICKED, runs[0].text[task.end() :]
            if self._bullet in BULLETS:
                self._bullet = self._nesting[-1] = box
            else:
                rest = f"{box} {rest}"
            runs = (Run(rest), *runs[1:])
        self._add(Shape.PARAGRAPH, runs)


@lru_cache(maxsize=8192)
def _row(cells: tuple[str, ...]) -> Row:
    """Kept, since a growing table is parsed again for each of its rows."""
    parsed = (markdown().parseInline(cell, {IN_CELL: True})[0] for cell in cells)
    return tuple(tuple(map(_with_plain_pipes, _runs(inline))) for inline in parsed)


def _with_plain_pipes(run: Run) -> Run:
    """In a cell, `\\|` is a pipe even in code. In a formula, a pair of them is LaTeX's norm."""
    if run.code or run.formula.count("\\|") % 2:
        return run._replace(text=run.text.replace("\\|", "|"), formula=run.formula.replace("\\|", "|"))
    return run


def _runs(inline: Token) -> Iterator[Run]:
    styles, opened = [Run("")], []
    tokens = inline.children or []
    for index, token in enumerate(tokens):
        style = styles[-1]
        if token.type == "link_open":
            styles.append(style._replace(link=str(token.attrs["href"])))
            opened.append(token)
        elif token.type == "link_close":
            styles.pop()
            if (link := opened.pop()) is tokens[index - 1]:
                yield style._replace(text=style.link)
            yield from _title(link, styles[-1])
        elif token.nesting < 0:
            styles.pop()
        elif token.nesting > 0:
            styles.append(style._replace(**{_STYLES[token.tag]: True}))  # type: ignore[arg-type]
        elif token.type in ("softbreak", "hardbreak"):
            yield style._replace(text="\n")
        elif token.type == "code_inline":
            yield style._replace(text=token.content, code=True)
        elif token.type == "maths":
            yield style._replace(text=token.markup, formula=token.content)
        elif token.type == "footnote_reference":
            yield style._replace(text=f"[{token.content}]", raised=True)
        elif token.type == "image":
            # Never loaded: only named.
            yield style._replace(text=f"[image: {token.content or token.attrs['src']}]", link=str(token.attrs["src"]))
            yield from _title(token, style)
        else:
            for position, text in enumerate(_BARE_ADDRESS.split(token.content)):
                if text:
                    yield style._replace(text=text, link=style.link or (text if position % 2 else ""))


def _title(link: Token, style: Run) -> Iterator[Run]:
    if title := link.attrs.get("title"):
        yield style._replace(text=f" ({title})")
