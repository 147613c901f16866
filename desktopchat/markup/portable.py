"""Lines as Markdown that other programs show as we do, and in which nothing loads, runs or passes for a turn.

It is written afresh from the lines. Patching the source would mean guessing where each other parser sees code.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from urllib.parse import quote

from desktopchat.markup.lines import (
    BULLETS,
    QUOTE,
    TICKED,
    UNTICKED,
    Line,
    Nesting,
    Run,
    Runs,
    Shape,
    Table,
    code_at,
    is_web_address,
    text_of,
)

# The export's own headings, for the chat and for each turn.
_RESERVED_LEVELS = 2
_AUTHOR = re.compile(r"\W*(user|assistant|system)\W*($|\()", re.IGNORECASE)
_SYNTAX = re.compile(r"[\\`*]|<(?!\s)|(?<![^\W_])_|_(?![^\W_])|~(?=~)|(?<=~)~|&(?=#?\w+;)|\](?=[(:]|$)|!(?=\[|$)")
_BLOCK_START = re.compile(r"^([ \t]*(?:\d+(?=[.)](?:\s|$)))?)((?<=\d)[.)]|(?<!\d)(?:[-+#>=|:~]))", re.MULTILINE)
_LIVE_IN_FORMULA = re.compile(r"<(?=\S)|!(?=\[)|\](?=[(:])")
_RULES = {"": "---", "left": ":--", "center": ":-:", "right": "--:"}
# An empty comment, which parts what would otherwise run together.
_NOTHING = "<!-- -->"
_BOXES = {UNTICKED: "[ ] ", TICKED: "[x] "}


def escape(text: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", text.replace("\r", ""))


def to_markdown(lines: list[Line]) -> str:
    rows: list[str] = []
    previous = Line(Shape.RULE)
    for line, text in _blocks(lines):
        outside = _margin(line.nesting[: len(line.nesting) - bool(line.bullet)])
        if _skips_numbers(previous, line):
            # Only the first number of a list counts, so another list must begin.
            rows += [outside.rstrip(), outside + _NOTHING, outside.rstrip()]
        elif rows and not _follows_closely(previous, line):
            rows.append(_margin(_shared(previous.nesting, line.nesting)).rstrip())
        first, *rest = text.split("\n")
        rows.append(outside + _marker(line.bullet) + _label(line.bullet) + first if line.bullet else outside + first)
        rows += [_margin(line.nesting) + row for row in rest]
        previous = line
    return "".join(f"{row}\n" for row in rows)


def _blocks(lines: list[Line]) -> Iterator[tuple[Line, str]]:
    for shape, group in groupby(enumerate(lines), lambda entry: entry[1].shape):
        if shape is Shape.PLAIN:
            for has_text, typed in groupby((line for _, line in group), lambda line: bool(text_of(line.runs).strip())):
                if has_text:
                    paragraph = list(typed)
                    yield paragraph[0], _typed(paragraph)
        elif shape is Shape.CODE_HEADER:
            yield from ((line, _fenced(code_at(lines, index), text_of(line.runs))) for index, line in group)
        elif shape is not Shape.CODE:
            yield from ((line, _block(line)) for _, line in group)


def _typed(paragraph: list[Line]) -> str:
    if text_of(paragraph[0].runs).expandtabs(4).startswith("    "):
        # Any reader would take this for code, and show the escapes.
        return _fenced("\n".join(text_of(line.runs) for line in paragraph), "")
    return "  \n".join(_paragraph(line.runs) for line in paragraph)


def _block(line: Line) -> str:
    if line.table:
        return _table(line.table)
    if line.shape is Shape.RULE:
        return "***"
    if line.shape is not Shape.HEADING:
        return _paragraph(line.runs) or "&nbsp;"
    text = re.sub(r"#$", r"\\#", _inline(line.runs).replace("\n", " "))
    if _AUTHOR.match(text_of(line.runs)):
        return f"\\{'#' * line.level} {text}"
    return f"{'#' * min(line.level + _RESERVED_LEVELS, 6)} {text}"


def _paragraph(runs: Runs) -> str:
    return "  \n".join(row for row in _BLOCK_START.sub(r"\1\\\2", _inline(runs)).split("\n") if row.strip())


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(ticks) + 1 for ticks in re.findall("`+", text))])


def _fenced(code: str, title: str) -> str:
    code, fence = re.sub("\r\n?", "\n", code).removesuffix("\r"), _ticks(code, 3)
    block = "\n".join((fence + re.sub("[`<>\r]", "", title), code, fence))
    # A fence's indentation is taken off its code again, and keeps such a line from looking like a turn in the file.
    poses_as_turn = any(_AUTHOR.match(row) for row in code.split("\n") if row.startswith("## "))
    return re.sub("(?m)^", " ", block) if poses_as_turn else block


def _table(table: Table) -> str:
    rows = [[_inline(cell).replace("|", "\\|").replace("\n", "<br>") for cell in row] for row in table.rows]
    rows.insert(1, [_RULES[side] for side in table.alignments])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _inline(runs: Runs) -> str:
    # Elsewhere, the text between two prices might be taken for a formula.
    hides_dollars = sum(run.text.count("$") for run in runs) > 1
    styled = groupby((run for run in runs if run.text), lambda run: (run.bold, run.italic, run.struck))
    written, needs_gap = "", False
    for (bold, italic, struck), group in styled:
        text = "".join(_spans(group, hides_dollars))
        words = text.strip()
        marks = "~~" * struck + "**" * bold + "*" * italic if words else ""
        # Marks between a letter and punctuation do not count, and Chinese and Japanese are full of those.
        if (needs_gap and text[:1].isalnum()) or (
            marks and written[-1:].isalnum() and not text[0].isalnum() and text[0] == words[0]
        ):
            written += _NOTHING
        written += text.replace(words, marks + words + marks[::-1], 1)
        needs_gap = bool(marks) and not text[-1].isalnum() and text[-1] == words[-1]
    return written


def _spans(runs: Iterator[Run], hides_dollars: bool) -> Iterator[str]:
    for link, linked in groupby(runs, lambda run: run.link):
        parts, source = [], ""
        for (is_code, is_formula), group in groupby(linked, lambda run: (run.code, bool(run.formula))):
            source += (text := text_of(tuple(group)))
            if is_code:
                parts.append(_code_span(text))
            elif is_formula:
                parts.append(_formula(text))
            else:
                text = (
                    re.sub(r"\\.|[\[\]]", lambda match: match[0].rjust(2, "\\"), escape(text)) if link else escape(text)
                )
                parts.append(text.replace("$", "\\$") if hides_dollars else text)
        text, address = "".join(parts), quote(link, safe="%/:?#@!&'*+,;=~", errors="replace")
        if is_web_address(link):
            yield f"<{address}>" if source == link else f"[{text}]({address})"
        else:
            yield f"{text} ({escape(link)})" if link and link != source else text


def _code_span(code: str) -> str:
    padding = " " * ("`" in code or code[0] == code[-1] == " ")
    return _ticks(code, 1) + padding + re.sub("[\r\n]", " ", code) + padding + _ticks(code, 1)


def _formula(source: str) -> str:
    """A reader that knows no maths takes this for Markdown. Spaces disarm it, and mean nothing to LaTeX."""
    return _LIVE_IN_FORMULA.sub(r"\g<0> ", " ".join(source.split())).replace("`", "‘")


def _marker(bullet: str) -> str:
    return f"{bullet} " if bullet[0].isdigit() else "- "


def _label(bullet: str) -> str:
    return "" if bullet[0].isdigit() or bullet in BULLETS else _BOXES.get(bullet, f"{bullet} ")


def _margin(nesting: Nesting) -> str:
    return "".join("> " if marker == QUOTE else " " * len(_marker(marker)) for marker in nesting)


def _shared(one: Nesting, other: Nesting) -> Nesting:
    return one[: next((n for n, marker in enumerate(one) if other[n : n + 1] != (marker,)), len(one))]


def _number(marker: str) -> int | None:
    return int(marker[:-1]) if marker[:1].isdigit() else None


def _skips_numbers(previous: Line, line: Line) -> bool:
    if (number := _number(line.bullet)) is None or len(previous.nesting) < len(line.nesting):
        return False
    return _number(previous.nesting[len(line.nesting) - 1]) not in (None, number - 1)


def _follows_closely(previous: Line, line: Line) -> bool:
    """Whether an item needs no blank line above it."""
    if not (line.bullet and previous.bullet and previous.shape is Shape.PARAGRAPH):
        return False
    if len(line.nesting) > len(previous.nesting):
        return _number(line.bullet) in (None, 1)
    return previous.nesting[len(line.nesting) - 1][0].isdigit() == line.bullet[0].isdigit()
