"""Writes lines into a QTextDocument, touching only those that changed."""

from collections.abc import Callable
from functools import cache

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import (
    QColor,
    QFont,
    QFontInfo,
    QFontMetricsF,
    QTextBlockFormat,
    QTextCharFormat,
    QTextCursor,
    QTextDocument,
    QTextFormat,
    QTextFrameFormat,
    QTextImageFormat,
    QTextLength,
    QTextOption,
    QTextTableFormat,
)

from desktopchat.markup import maths
from desktopchat.markup.lines import Line, Run, Runs, Shape, Table, is_web_address
from desktopchat.ui import theme
from desktopchat.ui.transcript.formulas import image_of

COPY_LINK = "copy-code:"
CODE_PADDING = 12
QUOTE_STEP = 16
_CODE_SHAPES = (Shape.CODE_HEADER, Shape.CODE)
_HEADING_SCALES = (1.45, 1.25, 1.1, 1.0, 1.0, 1.0)
_ALIGNMENTS = {"center": Qt.AlignmentFlag.AlignHCenter, "right": Qt.AlignmentFlag.AlignRight}
_LINE_DISTANCE = QTextBlockFormat.LineHeightTypes.LineDistanceHeight.value
# Qt reads these as the start or end of a paragraph or frame.
_STRUCTURAL = dict.fromkeys(map(ord, "\n\r\u2029"), "\u2028") | dict.fromkeys(map(ord, "\ufdd0\ufdd1"), "\ufffd")
_IMAGE_SHARPNESS = 2


class DocumentWriter:
    def __init__(
        self,
        document: QTextDocument,
        colours: theme.Colours,
        drawing_of: Callable[[str, bool], maths.Drawing | None],
        for_print: bool = False,
    ) -> None:
        self.document = document
        self.lines: list[Line] = []
        # Where each line's text ends in the document.
        self.ends: list[int] = []
        self.width = 700.0
        self.pixel_ratio = float(_IMAGE_SHARPNESS)
        self._colours = colours
        self._drawing_of = drawing_of
        self._for_print = for_print
        self._undrawn: dict[tuple[str, bool], set[int]] = {}
        self._font = document.defaultFont()
        self._code_font = theme.code_font()
        self._code_font.setPointSizeF(self._font.pointSizeF() * 0.9)
        self._em = QFontInfo(self._font).pixelSize()
        self._char_format = cache(self._make_char_format)
        self._block_format = cache(self._make_block_format)
        self._copy_width = QFontMetricsF(self._char_format(Run(""), Shape.CODE_HEADER, 0).font()).horizontalAdvance(
            "Copy"
        )
        document.setUndoRedoEnabled(False)
        document.setDocumentMargin(0)
        self.has_drawings = False

    def left_of(self, line: Line) -> float:
        return line.quotes * QUOTE_STEP + line.indent * self._em * 1.9

    def write(self, lines: list[Line], rewrite_from: int | None = None) -> None:
        first = min(len(lines), len(self.lines))
        # What changes is nearly always the end, and comparing lists is quick.
        if self.lines[: (start := max(first - 32, 0))] != lines[:start]:
            start = 0
        first = next((n for n in range(start, first) if lines[n] != self.lines[n]), first)
        first = first if rewrite_from is None else min(first, rewrite_from)
        if first == len(lines) == len(self.lines):
            return
        # An empty paragraph, such as the one after a table, takes the format of what is removed after it.
        while first and not any(run.text for run in self.lines[first - 1].runs):
            first -= 1
        cursor = QTextCursor(self.document)
        cursor.beginEditBlock()
        cursor.setPosition(self.ends[first - 1] if first else 0)
        cursor.movePosition(QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor)
        cursor.removeSelectedText()
        self.lines, self.ends = lines, self.ends[:first]
        for index in range(first, len(lines)):
            self._write_line(cursor, index)
            self.ends.append(cursor.position())
        cursor.endEditBlock()

    def redraw(self, formula: tuple[str, bool]) -> bool:
        """Puts a formula that has been drawn in place of its source."""
        indexes = sorted(index for index in self._undrawn.pop(formula, ()) if index < len(self.lines))
        for index in indexes:
            if (line := self.lines[index]).table:
                self.write(self.lines, rewrite_from=index)
                continue
            cursor = QTextCursor(self.document)
            cursor.beginEditBlock()
            cursor.setPosition(self.ends[index])
            cursor.movePosition(QTextCursor.MoveOperation.StartOfBlock, QTextCursor.MoveMode.KeepAnchor)
            cursor.removeSelectedText()
            self._write_text(cursor, line, index)
            cursor.endEditBlock()
            shift = cursor.position() - self.ends[index]
            self.ends[index:] = [end + shift for end in self.ends[index:]]
        return bool(indexes)

    def _write_line(self, cursor: QTextCursor, index: int) -> None:
        line, previous = self.lines[index], self.lines[index - 1] if index else None
        if line.table:
            if not index:
                cursor.setBlockFormat(_collapsed())
            self._write_table(cursor, line.table, index)
            cursor.movePosition(QTextCursor.MoveOperation.End)
            cursor.setBlockFormat(_collapsed())
            return
        block = self._block_format(line.shape, self.left_of(line), bool(line.bullet), self._gap(previous, line))
        style = self._char_format(Run(""), line.shape, line.level)
        if previous:
            cursor.insertBlock(block, style)
        else:
            cursor.setBlockFormat(block)
            cursor.setBlockCharFormat(style)
        self._write_text(cursor, line, index)

    def _write_text(self, cursor: QTextCursor, line: Line, index: int) -> None:
        if line.bullet:
            cursor.insertText(f"\t{line.bullet}\t", self._char_format(Run("", syntax="comment"), Shape.PARAGRAPH, 0))
        self._write_runs(cursor, line.runs, line, index)
        if line.shape is Shape.CODE_HEADER and not self._for_print:
            cursor.insertText("\t", self._char_format(Run(""), line.shape, 0))
            cursor.insertText("Copy", self._char_format(Run("", link=COPY_LINK), line.shape, 0))

    def _write_runs(self, cursor: QTextCursor, runs: Runs, line: Line, index: int) -> None:
        for run in runs:
            key = (run.formula, line.shape is not Shape.FORMULA)
            if run.formula and (drawing := self._drawing_of(*key)):
                cursor.insertImage(self._image(drawing, run, line))
                continue
            if run.formula:
                self._undrawn.setdefault(key, set()).add(index)
            style = self._char_format(run._replace(text="", formula=""), line.shape, line.level)
            cursor.insertText(run.text.translate(_STRUCTURAL), style)

    def _image(self, drawing: maths.Drawing, run: Run, line: Line) -> QTextImageFormat:
        self.has_drawings = True
        scale = min(self._em * 1.12 / maths.SIZE, max(self.width - self.left_of(line) - 4, 40) / drawing.width)
        # Where Qt puts the middle of a centred image.
        centre = QFontMetricsF(self._font).xHeight() / 4 / scale
        image = image_of(drawing, scale * self.pixel_ratio, centre, self._colours.text)
        name = f"formula:{hash((drawing, scale))}"
        self.document.addResource(QTextDocument.ResourceType.ImageResource, QUrl(name), image)
        result = QTextImageFormat()
        result.setName(name)
        result.setWidth(image.width() / self.pixel_ratio)
        result.setHeight(image.height() / self.pixel_ratio)
        result.setVerticalAlignment(QTextCharFormat.VerticalAlignment.AlignMiddle)
        result.setProperty(QTextFormat.Property.ImageAltText, run.text)
        return result

    def _write_table(self, cursor: QTextCursor, table: Table, index: int) -> None:
        style = QTextTableFormat()
        style.setBorder(1)
        style.setBorderCollapse(True)
        style.setBorderStyle(QTextFrameFormat.BorderStyle.BorderStyle_Solid)
        style.setBorderBrush(QColor(self._colours.strong_line))
        style.setCellSpacing(0)
        style.setCellPadding(self._em * 0.45)
        style.setHeaderRowCount(1)
        style.setTopMargin(self._gap(self.lines[index - 1] if index else None, self.lines[index]))
        style.setLeftMargin(self.left_of(self.lines[index]))
        style.setRightMargin(2)
        grid = cursor.insertTable(len(table.rows), len(table.alignments), style)
        for row, cells in enumerate(table.rows):
            for column, runs in enumerate(cells):
                cell = grid.cellAt(row, column)
                look = cell.format()
                look.setVerticalAlignment(QTextCharFormat.VerticalAlignment.AlignMiddle)
                if not row:
                    look.setBackground(QColor(self._colours.raised))
                cell.setFormat(look)
                block, inside = QTextBlockFormat(), cell.firstCursorPosition()
                block.setAlignment(_ALIGNMENTS.get(table.alignments[column], Qt.AlignmentFlag.AlignLeft))
                inside.setBlockFormat(block)
                styled = tuple(run._replace(bold=run.bold or not row) for run in runs)
                self._write_runs(inside, styled, self.lines[index], index)

    def _gap(self, previous: Line | None, line: Line) -> float:
        """The space above a line. Code has its box's padding in it."""
        if line.shape is Shape.CODE:
            return self._em * 0.45 * (previous is not None and previous.shape is Shape.CODE_HEADER)
        padding = CODE_PADDING * 0.7 * (line.shape is Shape.CODE_HEADER)
        if previous is None or line.shape is Shape.PLAIN:
            return padding
        padding += CODE_PADDING * 0.7 * (previous.shape in _CODE_SHAPES)
        in_list = line.bullet and previous.indent
        return padding + self._em * (1.1 if line.shape is Shape.HEADING else 0.25 if in_list else 0.7)

    def _make_block_format(self, shape: Shape, left: float, has_bullet: bool, gap: float) -> QTextBlockFormat:
        block = QTextBlockFormat()
        block.setTopMargin(gap)
        block.setLeftMargin(left)
        block.setLineHeight(self._em * (0.15 if shape in _CODE_SHAPES else 0.28), _LINE_DISTANCE)
        if shape in _CODE_SHAPES and self._for_print:
            block.setBackground(QColor(self._colours.raised))
            block.setLineHeight(0, _LINE_DISTANCE)
            block.setTopMargin(gap * (shape is Shape.CODE_HEADER))
        elif shape in _CODE_SHAPES:
            block.setLeftMargin(left + CODE_PADDING)
            block.setRightMargin(CODE_PADDING)
        if shape is Shape.CODE_HEADER:
            block.setTabPositions(
                [
                    QTextOption.Tab(
                        self.width - left - 2 * CODE_PADDING - self._copy_width - 4, QTextOption.TabType.LeftTab
                    )
                ]
            )
        elif shape is Shape.FORMULA and not has_bullet:
            block.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        elif shape is Shape.RULE:
            full = QTextLength(QTextLength.Type.PercentageLength, 100)
            block.setProperty(QTextFormat.Property.BlockTrailingHorizontalRulerWidth, full)
            block.setBackground(QColor(self._colours.strong_line))
        if has_bullet:
            hang = self._em * 1.9
            block.setTextIndent(-hang)
            block.setTabPositions(
                [
                    QTextOption.Tab(hang - self._em * 0.45, QTextOption.TabType.RightTab),
                    QTextOption.Tab(hang, QTextOption.TabType.LeftTab),
                ]
            )
        return block

    def _make_char_format(self, run: Run, shape: Shape, level: int) -> QTextCharFormat:
        colours, style = self._colours, QTextCharFormat()
        font = QFont(self._code_font if run.code or shape is Shape.CODE else self._font)
        scale = _HEADING_SCALES[level - 1] if shape is Shape.HEADING else 0.82 if shape is Shape.CODE_HEADER else 1
        font.setPointSizeF(font.pointSizeF() * scale)
        font.setWeight(QFont.Weight.DemiBold if run.bold or shape is Shape.HEADING else QFont.Weight.Normal)
        font.setItalic(run.italic)
        font.setStrikeOut(run.struck)
        font.setUnderline(bool(run.link) and shape is not Shape.CODE_HEADER)
        style.setFont(font)
        if run.code:
            style.setBackground(theme.translucent(colours.faint, 0.2))
        if run.syntax or shape is Shape.CODE_HEADER:
            style.setForeground(QColor(getattr(colours, run.syntax, colours.muted)))
        if run.link:
            style.setForeground(QColor(colours.accent))
            # In a PDF, a link is followed by the reader, past our own check.
            if not self._for_print or is_web_address(run.link):
                style.setAnchor(True)
                style.setAnchorHref(run.link)
        return style

    def resize(self, width: float) -> None:
        """Copy buttons sit at the right edge, and a wide formula shrinks to fit."""
        if width != self.width:
            self.width = width
            self._block_format.cache_clear()
            if self.has_drawings or any(line.shape is Shape.CODE_HEADER for line in self.lines):
                self.write(self.lines, rewrite_from=0)


def _collapsed() -> QTextBlockFormat:
    block = QTextBlockFormat()
    block.setLineHeight(1, QTextBlockFormat.LineHeightTypes.FixedHeight.value)
    return block
