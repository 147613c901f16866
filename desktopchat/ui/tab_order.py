"""Tab follows what is on screen. Qt's own order is that of creation, and many widgets come and go."""

from collections.abc import Iterator
from functools import cmp_to_key
from itertools import pairwise

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget


def _reading_order(first: QWidget, second: QWidget) -> int:
    share_a_row = first.y() < second.geometry().bottom() and second.y() < first.geometry().bottom()
    return first.x() - second.x() if share_a_row else first.y() - second.y()


def _stops(parent: QWidget) -> Iterator[QWidget]:
    children = [child for child in parent.children() if isinstance(child, QWidget)]
    shown = [child for child in children if child.isVisible() and not child.isWindow()]
    for child in sorted(shown, key=cmp_to_key(_reading_order)):
        if child.focusPolicy() & Qt.FocusPolicy.TabFocus and not child.focusProxy():
            yield child
        yield from _stops(child)


def follow_layout(window: QWidget) -> None:
    for first, second in pairwise(_stops(window)):
        QWidget.setTabOrder(first, second)
