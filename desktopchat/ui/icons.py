"""One set of line icons, drawn in any colour."""

import json
from functools import cache

from PySide6.QtCore import Qt
from PySide6.QtGui import QIcon, QPainter, QPixmap
from PySide6.QtSvg import QSvgRenderer

from desktopchat.paths import RESOURCES

SIZE = 18


@cache
def _paths() -> dict[str, str]:
    return dict(json.loads((RESOURCES / "icons.json").read_bytes()))


def _drawn(svg: bytes, sizes: tuple[int, ...]) -> QIcon:
    result, renderer = QIcon(), QSvgRenderer(svg)
    for size in sizes:
        pixmap = QPixmap(size, size)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            renderer.render(painter)
        result.addPixmap(pixmap)
    return result


@cache
def icon(name: str, colour: str) -> QIcon:
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><path d="{_paths()[name]}" fill="none" '
        f'stroke="{colour}" stroke-width="1.8" stroke-linecap="round" stroke-linejoin="round"/></svg>'
    )
    return _drawn(svg.encode(), (SIZE, 2 * SIZE, 3 * SIZE))


@cache
def app_icon() -> QIcon:
    return _drawn((RESOURCES / "icon.svg").read_bytes(), (32, 64, 128))
