"""Parser rules that find formulas."""

import re

from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

_CLOSERS = {"$$": "$$", "\\[": "\\]"}
INLINE_MATHS = re.compile(
    r"\$\$(?P<display>(?:\\.|[^$\\]){1,2000}?)\$\$"
    # Prices and shell variables fail one of these: no space inside the dollars, no word after the second.
    # Nor are there words between two numbers, as in "$5 a month or 50$ a year".
    r"|\$(?![\s$])(?!\d[^$\\\n]{0,200} [a-z]{2,9} [\d.,]{1,20}\$)"
    r"(?P<dollar>(?:\\.|[^$\\\n`]){1,500}?)(?<!\s)\$(?![A-Za-z0-9])"
    r"|\\\((?P<round>.{1,2000}?)\\\)"
    # An escaped citation such as \[1\] has nothing of maths in it.
    r"|\\\[(?P<square>(?=[^\]]{0,200}?(?:[ ^_=]|\\[a-zA-Z])).{1,2000}?)\\\]",
    re.DOTALL,
)


def line_at(state: StateBlock, number: int) -> str:
    """Without its indentation, or the markers of what it is inside."""
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]


def inline_maths(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] not in "$\\" or not (match := INLINE_MATHS.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        token = state.push("maths", "", 0)
        token.content, token.markup = match[match.lastgroup or 0].strip(), match[0]
    state.pos = match.end()
    return True


def block_maths(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Runs to its closer or to a blank line, like a fence, so that a formula's lines never start other blocks."""
    first = line_at(state, start)
    if state.is_code_block(start) or not (closer := _CLOSERS.get(first[:2])):
        return False
    lines = [first[2:]]
    if closer in lines[0] and (lines[0].partition(closer)[2].strip() or not INLINE_MATHS.match(first)):
        return False
    if silent:
        return True
    while closer not in lines[-1] and (number := start + len(lines)) < end and not state.isEmpty(number):
        lines.append(line_at(state, number))
    formula, closed, rest = "\n".join(lines).partition(closer)
    token = state.push("maths_block", "", 0)
    token.content, token.info = formula.strip() if closed else "", rest
    token.markup = first[:2] + formula + closed
    state.line = start + len(lines)
    token.map = [start, state.line]
    return True
