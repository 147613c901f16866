"""Markdown as chat models write it: CommonMark with tables, maths and footnotes, and no HTML."""

import re
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

from desktopchat.markup.emphasis import emphasis
from desktopchat.markup.formula_syntax import INLINE_MATHS, block_maths, inline_maths, line_at
from desktopchat.markup.table_syntax import table

IN_CELL = "in_cell"
# A quote is one level, and a list two. The parser drops whatever passes its own limit, so ours comes first.
_DEEPEST_LEVEL = 40
_LINE_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_DEEP_MARKER = re.compile(r"(?:> ?)*(?:([-+*]|\d{1,9}[.)]) +)?")
_FOOTNOTE = re.compile(r"\[\^([\w-]{1,20})\]:[ \t]*")
# A character class such as [^0-9] or [^abc]+ is no reference.
_FOOTNOTE_REFERENCE = re.compile(r"(?:\[\^(\d{1,3})\]|(?<=[\w.,;:!?)\]”\"*])\[\^(?!\w-\w)([\w-]{1,20})\])(?![+{(])")
_PLAIN_BACKSLASH = re.compile(r"\\[^\W_]|\b[A-Za-z]:\\")
_LONGEST_PATH = 260
_INDEX_AND_CALL = re.compile(r"(?<=[A-Za-z0-9_\]])\[(?=[^\[\]\s]{0,40}\]\([^():/#]{0,80}\))")


def _break_in_cell(state: StateInline, silent: bool) -> bool:
    """A cell has no other way to break its line. Elsewhere, a writer of `<br>` is likelier to be naming the tag."""
    if IN_CELL not in state.env or not (match := _LINE_BREAK.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("hardbreak", "br", 0)
    state.pos = match.end()
    return True


def _backslash_in_path(state: StateInline, silent: bool) -> bool:
    """In a word where one backslash escapes nothing, as in a Windows path or a pattern, none does."""
    if state.src[state.pos] != "\\" or state.pos + 1 >= state.posMax or state.src[state.pos + 1].isspace():
        return False
    before = re.split(r"\s", state.src[max(state.pos - _LONGEST_PATH, 0) : state.pos])[-1]
    after = state.src[state.pos : min(state.pos + _LONGEST_PATH, state.posMax)].split(maxsplit=1)[0]
    if not _PLAIN_BACKSLASH.search(INLINE_MATHS.sub("", before + after).replace("\\\\", "")):
        return False
    if not silent:
        state.pending += after[:2]
    state.pos += 2
    return True


def _brackets(state: StateInline, silent: bool) -> bool:
    """Those that begin no link: a footnote's reference, or `handlers[0](event)`."""
    if silent or state.src[state.pos] != "[":
        return False
    if match := _FOOTNOTE_REFERENCE.match(state.src, state.pos, state.posMax):
        state.push("footnote_reference", "", 0).content = match[1] or match[2]
    elif match := _INDEX_AND_CALL.match(state.src, state.pos, state.posMax):
        state.pending += "["
    else:
        return False
    state.pos = match.end()
    return True


def _footnote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Stays where it was written, and holds what is indented below it, as a list item does."""
    if state.is_code_block(start) or not (match := _FOOTNOTE.match(line_at(state, start))):
        return False
    if silent:
        return True
    token = state.push("footnote_open", "", 1)
    token.info, token.map = match[1], [start, start + 1]
    saved = state.bMarks[start], state.tShift[start], state.sCount[start], state.blkIndent
    state.bMarks[start] += state.tShift[start] + match.end()
    state.tShift[start] = 0
    state.sCount[start] = state.blkIndent = state.blkIndent + 4
    state.md.block.tokenize(state, start, end)
    state.bMarks[start], state.tShift[start], state.sCount[start], state.blkIndent = saved
    state.line = max(state.line, start + 1)
    state.push("footnote_close", "", -1)
    return True


def _too_deep(state: StateBlock, start: int, _end: int, _silent: bool) -> bool:
    """Takes one line, and nests no further."""
    if state.level < _DEEPEST_LEVEL:
        return False
    line = line_at(state, start)
    marker = _DEEP_MARKER.match(line)
    assert marker
    token = state.push("inline", "", 0)
    token.content, token.info, token.children = line[marker.end() :], marker[1] or "", []
    state.line = start + 1
    return True


@cache
def markdown() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True, "maxNesting": _DEEPEST_LEVEL + 10})
    # A reference definition would vanish from the text, and change lines that are already on screen.
    parser.enable(["table", "strikethrough"]).disable("reference")
    inline, block = parser.inline.ruler, parser.block.ruler
    inline.before("escape", "maths", inline_maths)
    inline.before("escape", "backslash_in_path", _backslash_in_path)
    inline.at("emphasis", emphasis)
    inline.before("link", "brackets", _brackets)
    inline.before("autolink", "break_in_cell", _break_in_cell)
    block.at("table", table, {"alt": ["paragraph"]})
    block.before("table", "too_deep", _too_deep)
    block.before("fence", "maths_block", block_maths, {"alt": ["paragraph"]})
    block.before("fence", "footnote", _footnote, {"alt": ["paragraph", "blockquote"]})
    return parser
