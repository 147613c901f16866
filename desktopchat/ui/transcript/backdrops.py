"""What is painted behind a message's text: the boxes of code, and the bars of quotations."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter

from desktopchat.markup.lines import CODE_SHAPES, QUOTE, Shape
from desktopchat.ui.transcript.document import DocumentWriter
from desktopchat.ui.transcript.styles import CODE_RIM

_BAR_WIDTH = 3


def paint_backdrops(painter: QPainter, writer: DocumentWriter, area: QRectF, code_colour: str) -> None:
    lines, shown = writer.lines, writer.lines_between(area.top(), area.bottom())
    # Some lines beyond each edge, so that a box which goes on shows no corner.
    first, last = max(shown.start - 2, 0), min(shown.stop + 1, len(lines) - 1)
    box_top, bar_colour = None, QColor(writer.styles.colours.strong_line)
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(code_colour))
    for index in range(first, last + 1):
        line, following = lines[index], lines[index + 1] if index < last else None
        if line.shape in CODE_SHAPES:
            box_top = writer.rect_of(index).top() - CODE_RIM if box_top is None else box_top
            if not following or following.shape is not Shape.CODE:
                left, height = writer.styles.margin(line), writer.rect_of(index).bottom() + CODE_RIM - box_top
                painter.drawRoundedRect(QRectF(left, box_top, writer.width - left, height), 8, 8)
                box_top = None
        edges = writer.styles.edges(line.nesting)
        for depth, marker in enumerate(line.nesting):
            if marker == QUOTE and edges[depth + 1] - edges[depth] > 2 * _BAR_WIDTH:
                rect = writer.rect_of(index)
                goes_on = following and following.nesting[: depth + 1] == line.nesting[: depth + 1]
                end = writer.rect_of(index + 1).top() if goes_on else rect.bottom()
                left = writer.width - edges[depth] - _BAR_WIDTH if line.is_right_to_left else edges[depth]
                painter.fillRect(QRectF(left, rect.top(), _BAR_WIDTH, end - rect.top()).toAlignedRect(), bar_colour)
    painter.restore()
