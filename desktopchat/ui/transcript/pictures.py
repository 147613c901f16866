"""A document whose only pictures are formulas. Each is rendered when it is first painted."""

import math
from typing import NamedTuple

from PySide6.QtCore import QObject, QRectF, Qt, QUrl
from PySide6.QtGui import QColor, QFontMetricsF, QImage, QPainter, QTextCharFormat, QTextDocument, QTextImageFormat

from desktopchat.markup.maths import Drawing


class _Picture(NamedTuple):
    """Padded so that its middle is where Qt wants it: Qt can centre an image on a line, but not lower it."""

    drawing: Drawing
    scale: float
    colour: str
    width: int
    height: int
    padding_above: float

    def render(self, sharpness: float) -> QImage:
        from PySide6.QtSvg import QSvgRenderer

        drawing, size = self.drawing, (round(self.width * sharpness), round(self.height * sharpness))
        image = QImage(*size, QImage.Format.Format_ARGB32_Premultiplied)
        image.fill(Qt.GlobalColor.transparent)
        height = (drawing.above_baseline + drawing.below_baseline) * self.scale
        with QPainter(image) as painter:
            painter.scale(sharpness, sharpness)
            area = QRectF(0, self.padding_above, drawing.width * self.scale, height)
            QSvgRenderer(drawing.svg.encode()).render(painter, area)
            painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_SourceIn)
            painter.fillRect(0, 0, self.width + 1, self.height + 1, QColor(self.colour))
        return image


class FormulaDocument(QTextDocument):
    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        # The pixels of a picture for each of the document's.
        self.sharpness = 1.0
        self._pictures: dict[str, _Picture] = {}
        self.setUndoRedoEnabled(False)
        self.setDocumentMargin(0)

    def add_picture(self, drawing: Drawing, scale: float, colour: str) -> QTextImageFormat:
        # How far above the baseline Qt puts the middle of a centred image.
        centre = QFontMetricsF(self.defaultFont()).xHeight() / 4
        above, below = drawing.above_baseline * scale - centre, drawing.below_baseline * scale + centre
        width, height = math.ceil(drawing.width * scale), math.ceil(2 * max(above, below))
        picture = _Picture(drawing, scale, colour, width, height, height / 2 - above)
        self._pictures[name := f"formula:{hash(picture)}"] = picture
        result = QTextImageFormat()
        result.setName(name)
        result.setWidth(width)
        result.setHeight(height)
        result.setVerticalAlignment(QTextCharFormat.VerticalAlignment.AlignMiddle)
        return result

    def loadResource(self, kind: int, name: QUrl | str) -> object:
        if not (picture := self._pictures.get(QUrl(name).toString())):
            return None
        self.addResource(kind, name, image := picture.render(self.sharpness))
        return image
