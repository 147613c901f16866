"""The parser rule for stars and underscores, which in a reply are often arithmetic or part of a name."""

import builtins
import operator
import re
import types
import unicodedata
from functools import cache

from markdown_it.rules_inline import StateInline
from markdown_it.rules_inline.emphasis import tokenize

_MARKS = re.compile(r"\*+|_+")
_DUNDER = re.compile(r"__([A-Za-z][A-Za-z0-9_]{0,60}?)__(?!\w)(?P<goes_on>\.\w|[(/\[])?")
_PART_OF_WORD = re.compile(r"[^\W\d_]{1,40}\*\*")
_OTHER_DUNDERS = """main all file version author future pycache slots path post_init enter exit aenter aexit await aiter
anext next missing getattr del copy deepcopy cached builtins tablename proto dirname filename tests mocks attribute
func asm declspec global device host"""


def emphasis(state: StateInline, silent: bool) -> bool:
    source, start = state.src, state.pos
    if silent or not (marks := _MARKS.match(source, start, state.posMax)):
        return False
    before, after = source[start - 1] if start else " ", source[marks.end() : marks.end() + 1] or " "
    if (name := _DUNDER.match(source, start, state.posMax)) and _is_name(name, before):
        state.pending += f"__{name[1]}__"
        state.pos += len(name[1]) + 4
        return True
    tokenize(state, silent)
    if source[start] == "*":
        delimiters = state.delimiters[-len(marks[0]) :]
        roles = _star_roles(marks, before, after, delimiters[0].open, delimiters[0].close)
        for delimiter in delimiters:
            delimiter.open, delimiter.close = roles
    return True


def _star_roles(stars: re.Match[str], before: str, after: str, opens: bool, closes: bool) -> tuple[bool, bool]:
    """Whether these stars can open and close emphasis, given what CommonMark says."""
    is_single = len(stars[0]) == 1
    if is_single and before.isdigit() and after.isdigit():
        return False, False
    if _is_wide(before) or _is_wide(after):
        # These scripts put no spaces around words, so punctuation beside the stars says nothing.
        return not after.isspace(), not before.isspace()
    if before == "/" and after in "/.":
        return False, closes and not is_single and after == "."
    if (before.isalnum() or before in ")]") and (after.isalnum() or after in "([-"):
        # A product or a power, unless it is a bold part of a word.
        is_in_word = not is_single and before.isalpha() and bool(_PART_OF_WORD.match(stars.string, stars.end()))
        return is_in_word, not (after.isdigit() and (is_single or before.isdigit()))
    return opens, closes or (not is_single and before in ":.!?")


def _is_wide(character: str) -> bool:
    return not character.isascii() and unicodedata.east_asian_width(character) in "WFH"


def _is_name(dunder: re.Match[str], before: str) -> bool:
    """`__init__` is a name, where `__this__` is bold."""
    word = dunder[1]
    return bool(dunder["goes_on"]) or before in "./" or word.isupper() or "_" in word or word in _known_dunders()


@cache
def _known_dunders() -> frozenset[str]:
    owners = (builtins, operator, type, int, dict, property, types.FunctionType)
    found = {name[2:-2] for owner in owners for name in dir(owner) if name.startswith("__")}
    return frozenset(found | set(_OTHER_DUNDERS.split()))
