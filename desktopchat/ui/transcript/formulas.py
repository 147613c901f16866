"""Draws formulas on a thread of their own. Until one is ready, a view shows its source."""

from PySide6.QtCore import QObject, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QImage, QPainter
from PySide6.QtSvg import QSvgRenderer

from desktopchat.markup.maths import Drawing, draw
from desktopchat.viewmodels.tasks import Tasks

Key = tuple[str, bool]
_MOST_KEPT = 5000


class Formulas(QObject):
    drawn = Signal(object)

    def __init__(self, tasks: Tasks, parent: QObject) -> None:
        super().__init__(parent)
        self._tasks = tasks
        self._drawings: dict[Key, Drawing | None] = {}
        self._wanted: dict[Key, None] = {}

    def get(self, formula: str, inline: bool) -> Drawing | None:
        key = (formula, inline)
        if key not in self._drawings and key not in self._wanted:
            self._wanted[key] = None
            if len(self._wanted) == 1:
                self._draw(key)
        return self._drawings.get(key)

    def _draw(self, key: Key) -> None:
        def done(drawing: Drawing | None) -> None:
            if len(self._drawings) >= _MOST_KEPT:
                del self._drawings[next(iter(self._drawings))]
            self._drawings[key] = drawing
            del self._wanted[key]
            if self._wanted:
                # The newest is the likeliest to be on screen.
                self._draw(next(reversed(self._wanted)))
            if drawing:
                self.drawn.emit(key)

        self._tasks.run(lambda: draw(*key), done)


def image_of(drawing: Drawing, scale: float, centre: float, colour: str) -> QImage:
    """Padded so that its middle is `centre` above the baseline: Qt can centre an image, but not lower it."""
    half = max(drawing.above_baseline - centre, drawing.below_baseline + centre)
    image = QImage(
        round(drawing.width * scale) + 1, round(2 * half * scale) + 1, QImage.Format.Format_ARGB32_Premultiplied
    )
    image.fill(Qt.GlobalColor.transparent)
    top, height = half + centre - drawing.above_baseline, drawing.above_baseline + drawing.below_baseline
    with QPainter(image) as painter:
        QSvgRenderer(drawing.svg.encode()).render(
            painter, QRectF(0, top * scale, drawing.width * scale, height * scale)
        )
        painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_SourceIn)
        painter.fillRect(image.rect(), QColor(colour))
    return image
