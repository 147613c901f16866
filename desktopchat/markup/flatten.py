"""From markdown-it's tokens to lines."""

import re
from collections.abc import Iterator, Sequence

from markdown_it.token import Token

from desktopchat.markup.highlight import code_lines
from desktopchat.markup.lines import Line, Run, Runs, Shape, Table

_BULLETS = "•◦▪"
_STYLES = {"strong": "bold", "em": "italic", "s": "struck"}
_BARE_ADDRESS = re.compile(r"(https?://[^\s<>]*[^\s<>.,;:!?'\")\]])")


def language_of(info: str) -> str:
    return next(iter(info.split()), "")[:40]


def code_block(code: str, language: str, indent: int = 0, quotes: int = 0) -> list[Line]:
    header = Line(Shape.CODE_HEADER, (Run(language),), indent, quotes)
    return [header, *code_lines(code, language, indent, quotes)]


class Flattener:
    """`starts` lists the places where the source could be cut and each side parsed alone."""

    def __init__(self, tokens: Sequence[Token], first_number: int | None = None) -> None:
        """`first_number` continues a numbered list that was cut."""
        self.lines: list[Line] = []
        # A source line, the count of lines before it, and the number that a list item there has.
        self.starts: list[tuple[int, int, int | None]] = []
        self._counters: list[int | None] = []
        self._quotes = 0
        self._bullet = ""
        self._tokens = iter(tokens)
        for index, token in enumerate(self._tokens):
            if token.type == "ordered_list_open":
                start = int(token.attrs.get("start", 1))
                self._counters.append(start if index or first_number is None else first_number)
            elif token.type == "bullet_list_open":
                self._counters.append(None)
            else:
                if token.map and token.level == (token.type == "list_item_open"):
                    self.starts.append((token.map[0], len(self.lines), self._counters[0] if self._counters else None))
                self._take(token)

    def _add(self, shape: Shape, runs: Runs = (), level: int = 0, table: Table | None = None) -> None:
        self.lines.append(Line(shape, runs, len(self._counters), self._quotes, self._bullet, level, table))
        self._bullet = ""

    def _add_lone_bullet(self) -> None:
        if self._bullet:
            self._add(Shape.PARAGRAPH)

    def _take(self, token: Token) -> None:
        match token.type:
            case "ordered_list_close" | "bullet_list_close":
                self._counters.pop()
            case "list_item_open":
                self._add_lone_bullet()
                number = self._counters[-1]
                self._bullet = _BULLETS[(len(self._counters) - 1) % 3] if number is None else f"{number}."
                self._counters[-1] = None if number is None else number + 1
            case "list_item_close":
                self._add_lone_bullet()
            case "blockquote_open" | "blockquote_close":
                self._quotes += token.nesting
            case "inline":
                self._add(Shape.PARAGRAPH, tuple(_runs(token)))
            case "heading_open":
                self._add(Shape.HEADING, tuple(_runs(next(self._tokens))), level=int(token.tag[1]))
            case "fence" | "code_block":
                self._add_lone_bullet()
                self.lines += code_block(token.content, language_of(token.info), len(self._counters), self._quotes)
            case "maths_block":
                rest = (Run(token.info),) if token.info.strip() else ()
                runs = (Run(token.markup, formula=token.content), *rest)
                self._add(Shape.FORMULA if token.content else Shape.PARAGRAPH, runs)
            case "hr":
                self._add(Shape.RULE)
            case "table_open":
                self._add_lone_bullet()
                self._add(Shape.TABLE, table=self._table())

    def _table(self) -> Table:
        rows: list[list[Runs]] = []
        alignments = []
        while (token := next(self._tokens)).type != "table_close":
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "th_open":
                alignments.append(str(token.attrs.get("style", "left")).removeprefix("text-align:"))
            elif token.type == "inline":
                rows[-1].append(tuple(_runs(token)))
        return Table(tuple(map(tuple, rows)), tuple(alignments))


def _runs(inline: Token) -> Iterator[Run]:
    styles = [Run("")]
    for token in inline.children or ():
        style = styles[-1]
        if token.nesting < 0:
            styles.pop()
        elif token.type == "link_open":
            styles.append(style._replace(link=str(token.attrs["href"])))
        elif token.nesting > 0:
            styles.append(style._replace(**{_STYLES[token.tag]: True}))  # type: ignore[arg-type]
        elif token.type in ("softbreak", "hardbreak"):
            yield style._replace(text="\n")
        elif token.type == "code_inline":
            yield style._replace(text=token.content, code=True)
        elif token.type == "maths":
            yield style._replace(text=token.markup, formula=token.content)
        elif token.type == "image":
            # Never loaded: only named.
            yield style._replace(text=f"[image: {token.content or token.attrs['src']}]", link=str(token.attrs["src"]))
        else:
            for index, text in enumerate(_BARE_ADDRESS.split(token.content)):
                if text:
                    yield style._replace(text=text, link=style.link or (text if index % 2 else ""))
