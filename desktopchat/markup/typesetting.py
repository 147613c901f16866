"""Typesets one formula with ziamath, and checks that all of it was drawn. Imported only in the child process."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from html import escape
from typing import Any

import ziamath

from desktopchat.markup.maths import SIZE, Drawing

_VIEW_BOX = re.compile(r'viewBox="\S+ (\S+) (\S+) (\S+)"')
_LENGTH = r"-?[\d.]+\s*(?:em|ex|pt|mm|cm|in|mu|px)"
# Commands, with those of their arguments that are not meant to be seen.
_SYNTAX = re.compile(
    r"\\begin\s*\{(?:array|subarray|alignat\*?)\}\s*\{[^}]*\}"
    r"|\\(?:begin|end|color|textcolor|colorbox|label|[hv]space\*?|[hv]?phantom)\s*\{[^}]*\}"
    rf"|\\\\\s*\[{_LENGTH}\]|\\m?(?:kern|skip)\s*{_LENGTH}|\\[a-zA-Z]+|\\.",
    re.DOTALL,
)
_TEXT = re.compile(r"\\(?:text[a-z]{0,6}|mbox)\s*\{[^{}]*\}")
# Qt draws no glyphs from SVG 2.
ziamath.config.svg2 = False


def typeset(formula: str, inline: bool) -> Drawing | None:
    try:
        maths = ziamath.Latex(_supported(formula), size=SIZE, inline=inline)
        svg = maths.svg()
        top, width, height = map(float, _VIEW_BOX.findall(svg)[0])
        is_whole = _is_whole(formula, maths)
    except Exception:  # Malformed input raises nearly anything.
        return None
    # Colours and links come from the formula's text, and a renderer would follow a reference.
    if re.search(r"href=|url\(|<image|<script", svg) or not 2 < width < 20_000 or not 0 < height < 3000:
        return None
    return Drawing(svg, width, -top, height + top) if is_whole else None


def _supported(formula: str) -> str:
    # To LaTeX, the rest of the line is a comment. To a model, it is a percentage.
    formula = re.sub(r"\\.|%", lambda match: "\\%" if match[0] == "%" else match[0], formula)
    # In text, the converter would draw the backslash, and take a bracket for XML.
    formula = _TEXT.sub(lambda text: escape(re.sub(r"\\([%$#_&])", r"\1", text[0]), quote=False), formula)
    # ziamath's own rewriting of this command ends each argument at its first brace.
    formula = re.sub(r"\\binom(?=\{)(?!\{[^{}]*\}\{[^{}]*\})", r"\\binom ", formula)
    formula = re.sub(r"\\(begin|end)\{equation\*?\}|\\label\{[^}]*\}|\\(?:nonumber|notag)\b", "", formula)
    formula = re.sub(r"\\tag\{([^{}]*)\}", r"\\qquad\\text{(\1)}", formula)
    # The converter knows `align*`, but not the spellings that models prefer.
    return re.sub(r"\\(begin|end)\{(?:aligned|align|split)\}", r"\\\1{align*}", formula)


def _is_whole(formula: str, maths: Any) -> bool:
    """ziamath passes over what it does not understand, and draws a box for a letter that its font lacks."""
    glyphs = list(_glyphs(maths.node))
    if any(not glyph.glyph.index and glyph.char.strip() for glyph in glyphs):
        return False
    return not _letters(_SYNTAX.sub(" ", formula)) - _letters("".join(glyph.char for glyph in glyphs))


def _glyphs(node: Any) -> Iterator[Any]:
    if hasattr(node, "glyph"):
        yield node
    for child in getattr(node, "nodes", ()):
        yield from _glyphs(child)


def _letters(text: str) -> Counter[str]:
    """Italic, bold and accented letters count as the plain ones."""
    return Counter(filter(str.isalnum, unicodedata.normalize("NFKD", text)))
