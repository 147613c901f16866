"""One set of line icons, drawn in any colour."""

import json
from functools import cache

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QGuiApplication, QIcon, QPainter, QPixmap
from PySide6.QtSvg import QSvgRenderer

from desktopchat.paths import RESOURCES
from desktopchat.ui import theme

_SIZE = 18


def size() -> QSize:
    """Follows the zoom."""
    side = round(_SIZE * QGuiApplication.font().pointSizeF() / theme.base_points())
    return QSize(side, side)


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
    return _drawn(svg.encode(), (_SIZE, 2 * _SIZE, 4 * _SIZE))


@cache
def app_icon() -> QIcon:
    return _drawn((RESOURCES / "icon.svg").read_bytes(), (32, 64, 128))
