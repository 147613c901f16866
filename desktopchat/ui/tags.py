"""Small coloured labels, for lists and cards."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontMetrics, QGuiApplication, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from desktopchat.ui import theme

Tone = Literal["plain", "accent", "good", "bad"]
GAP = 4


class Tag(NamedTuple):
    text: str
    tone: Tone = "plain"


def small_font() -> QFont:
    font = QGuiApplication.font()
    font.setPointSizeF(font.pointSizeF() * 0.9)
    return font


def colour_of(tone: Tone) -> QColor:
    colours = theme.colours()
    return QColor(
        {"plain": colours.muted, "accent": colours.accent, "good": colours.string, "bad": colours.error}[tone]
    )


def tag_size(tag: Tag) -> QSize:
    metrics = QFontMetrics(small_font())
    return QSize(metrics.horizontalAdvance(tag.text) + 12, metrics.height() + 4)


def paint_tag(painter: QPainter, place: QRect, tag: Tag) -> None:
    colour = colour_of(tag.tone)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(theme.translucent(colour.name(), 0.13))
    painter.drawRoundedRect(place, 5, 5)
    painter.setPen(colour)
    painter.setFont(small_font())
    painter.drawText(place, Qt.AlignmentFlag.AlignCenter, tag.text)


class Tags(QWidget):
    """They wrap like words."""

    def __init__(self) -> None:
        super().__init__()
        self.tags: tuple[Tag, ...] = ()
        policy = QSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)
        policy.setHeightForWidth(True)
        self.setSizePolicy(policy)
        self.hide()

    def show_tags(self, tags: Sequence[Tag]) -> None:
        if tuple(tags) != self.tags:
            self.tags = tuple(tags)
            self.setAccessibleName(", ".join(tag.text for tag in tags))
            self.setVisible(bool(tags))
            self.updateGeometry()
            self.update()

    def heightForWidth(self, width: int) -> int:
        return max((place.bottom() + 1 for place in self._places(width)), default=0)

    def sizeHint(self) -> QSize:
        return QSize(sum(tag_size(tag).width() + GAP for tag in self.tags), self.heightForWidth(self.width()))

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.translate(0, (self.height() - self.heightForWidth(self.width())) // 2)
            for tag, place in zip(self.tags, self._places(self.width()), strict=True):
                paint_tag(painter, place, tag)

    def _places(self, width: int) -> list[QRect]:
        places, x, y = [], 0, 0
        for size in map(tag_size, self.tags):
            if x and x + size.width() > width:
                x, y = 0, y + size.height() + GAP
            places.append(QRect(x, y, size.width(), size.height()))
            x += size.width() + GAP
        return places
