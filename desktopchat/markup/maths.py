"""LaTeX formulas as SVG."""

import logging
import re
import threading
import warnings
from functools import lru_cache
from typing import NamedTuple

MAX_FORMULA_CHARACTERS = 2000
SIZE = 16
_VIEW_BOX = re.compile(r'viewBox="\S+ (\S+) (\S+) (\S+)"')
# ziamath keeps its font state in globals.
_lock = threading.Lock()


class Drawing(NamedTuple):
    """Black glyphs, for text that is SIZE high."""

    svg: str
    width: float
    above_baseline: float
    below_baseline: float


@lru_cache(maxsize=2048)
def draw(formula: str, inline: bool) -> Drawing | None:
    """None if the formula is malformed. Takes tens of milliseconds, so views call this off their thread."""
    if len(formula) > MAX_FORMULA_CHARACTERS:
        return None
    with _lock, warnings.catch_warnings(action="ignore"):
        import ziamath

        # Qt draws no glyphs from SVG 2.
        ziamath.config.svg2 = False
        logging.getLogger("ziamath").setLevel(logging.CRITICAL)
        try:
            svg = ziamath.Latex(_supported(formula), size=SIZE, inline=inline).svg()
            top, width, height = map(float, _VIEW_BOX.findall(svg)[0])
        except Exception:  # Malformed input raises nearly anything.
            return None
    # Colours and links come from the formula's text, and a renderer would follow a reference.
    if re.search(r"href=|url\(|<image|<script", svg) or not 2 < width < 5000 or not 0 < height < 3000:
        return None
    return Drawing(svg, width, -top, height + top)


def _supported(formula: str) -> str:
    """The converter knows `align*`, but not the spellings that models prefer."""
    formula = re.sub(r"\\(begin|end)\{equation\*?\}", "", formula)
    return re.sub(r"\\(begin|end)\{(?:aligned|align|split)\}", r"\\\1{align*}", formula)
