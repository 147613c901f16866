"""Markdown as chat models write it: CommonMark with tables and maths, and no HTML."""

import re
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

_CLOSERS = {"$$": "$$", "\\[": "\\]"}
_INLINE_MATHS = re.compile(
    r"\$\$(?P<display>[^$]{1,2000}?)\$\$"
    # Prices and shell variables fail one of these: no space inside the dollars, no word after the second.
    r"|\$(?![\s$])(?P<dollar>(?:\\.|[^$\\\n`]){1,500}?)(?<!\s)\$(?![A-Za-z0-9])"
    r"|\\\((?P<round>.{1,2000}?)\\\)"
    # An escaped citation such as \[1\] has nothing of maths in it.
    r"|\\\[(?P<square>(?=[^\]]{0,200}?(?:[ ^_=]|\\[a-zA-Z])).{1,2000}?)\\\]",
    re.DOTALL,
)
_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})(.*)")


def _inline_maths(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] not in "$\\" or not (match := _INLINE_MATHS.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        token = state.push("maths", "", 0)
        token.content, token.markup = match[match.lastgroup or 0].strip(), match[0]
    state.pos = match.end()
    return True


def _block_maths(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Runs to its closer or to a blank line, like a fence, so that a formula's lines never start other blocks."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]

    if state.is_code_block(start) or not (closer := _CLOSERS.get(line(start)[:2])):
        return False
    lines = [line(start)[2:]]
    if closer in lines[0] and (lines[0].partition(closer)[2].strip() or not _INLINE_MATHS.match(line(start))):
        return False
    if silent:
        return True
    while closer not in lines[-1] and (number := start + len(lines)) < end and not state.isEmpty(number):
        lines.append(line(number))
    formula, closed, rest = "\n".join(lines).partition(closer)
    token = state.push("maths_block", "", 0)
    token.content, token.info = formula.strip() if closed else "", rest
    token.markup = line(start)[:2] + formula + closed
    state.line = start + len(lines)
    token.map = [start, state.line]
    return True


@cache
def markdown() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True, "maxNesting": 60})
    # A reference definition would vanish from the text, and change lines that are already on screen.
    parser.enable(["table", "strikethrough"]).disable("reference")
    parser.inline.ruler.before("escape", "maths", _inline_maths)
    parser.block.ruler.before("fence", "maths_block", _block_maths, {"alt": ["paragraph"]})
    return parser


def close_open_fence(text: str) -> str:
    """A reply that stopped inside a code block would otherwise swallow whatever follows it."""
    fence = ""
    for match in filter(None, map(_FENCE.fullmatch, text.split("\n"))):
        if not fence:
            fence = match[1]
        elif match[1].startswith(fence) and not match[2].strip():
            fence = ""
    return f"{text}\n{fence}" if fence else text
