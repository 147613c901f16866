"""A token sequence as real, selectable text. Chips and colours are painted under it, for visible tokens only."""

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate, groupby

from PySide6.QtCore import QEvent, QMimeData, QPoint, QRect, QRectF, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QGuiApplication,
    QHelpEvent,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QTextCharFormat,
    QTextCursor,
    QTextLine,
    QTextOption,
)
from PySide6.QtWidgets import QPlainTextEdit, QToolTip

from desktopchat.core.tokens import Kind, Origin, Spelling, Trace, is_picture
from desktopchat.core.units import percent
from desktopchat.ui import theme
from desktopchat.ui.fields import utf16_length
from desktopchat.ui.tokens import wording
from desktopchat.ui.tokens.colours import heat_colour, kind_colour, origin_colour
from desktopchat.ui.widgets import as_tooltip

# Qt lays out a paragraph whole, so a longer one is broken on screen.
_LONGEST_PARAGRAPH_TOKENS = 600


class TokenView(QPlainTextEdit):
    current_changed = Signal()

    def __init__(self, name: str) -> None:
        super().__init__(readOnly=True, tabChangesFocus=True, undoRedoEnabled=False)
        self.setAccessibleName(name)
        self.setTextInteractionFlags(
            Qt.TextInteractionFlag.TextSelectableByMouse | Qt.TextInteractionFlag.TextSelectableByKeyboard
        )
        self.setFont(theme.code_font())
        self.setTabStopDistance(32)
        self.document().setDocumentMargin(10)
        self.trace = Trace()
        self.show_boundaries = self.show_heat = self.show_whitespace = False
        self.paint_picture: Callable[[QPainter, QRectF, Spelling], object] = lambda _painter, _area, _spelling: None
        # The heat map's colour for a position, and what else is known of its token.
        self.tint: Callable[[int], QColor | None] = self._heat
        self.more_facts: Callable[[int], list[str]] = lambda _position: []
        # Otherwise new tokens never scroll the view.
        self.may_follow = True
        self._marks: dict[int, str] = {}
        self._starts = [0]
        self._since_break = 0
        self._texts: dict[int, str] = {}
        self.cursorPositionChanged.connect(self._on_cursor)

    @property
    def current(self) -> int | None:
        """The position of the token at the cursor."""
        selected = self.selected()
        return selected.start if selected else None

    @property
    def first_visible(self) -> int:
        return self._token_at(self.cursorForPosition(QPoint(0, 0)).position())

    @property
    def is_at_end(self) -> bool:
        return self.verticalScrollBar().value() >= self.verticalScrollBar().maximum() - 1

    def selected(self) -> range:
        cursor = self.textCursor()
        first = self._token_at(cursor.selectionStart())
        last = max(self._token_at(cursor.selectionEnd() - 1), first)
        return range(first, self._after(last)) if self.trace.ids else range(0)

    def show_trace(self, trace: Trace) -> None:
        """The same trace again adds only its new tokens."""
        if trace is not self.trace:
            self.trace = trace
            self._rewrite()
        elif len(trace.ids) >= len(self._starts):
            follows = self.may_follow and self.is_at_end and not self.textCursor().hasSelection()
            self._append()
            if follows:
                self.scroll_to(None)

    def set_marks(self, marks: dict[int, str]) -> None:
        """Underlines tokens, each with a reason that its tooltip gives. Only the current token is ever outlined."""
        if marks != self._marks:
            self._marks = marks
            self.viewport().update()

    def set_look(self, boundaries: bool, whitespace: bool, heat: bool) -> None:
        self.show_boundaries = boundaries
        if (whitespace, heat) != (self.show_whitespace, self.show_heat):
            self.show_whitespace, self.show_heat = whitespace, heat
            option = self.document().defaultTextOption()
            option.setFlags(QTextOption.Flag.ShowTabsAndSpaces if whitespace else QTextOption.Flag(0))
            self.document().setDefaultTextOption(option)
            self._rewrite_in_place()
        self.viewport().update()

    def select(self, positions: range) -> None:
        cursor = self.textCursor()
        cursor.setPosition(self._starts[positions.stop])
        cursor.setPosition(self._starts[positions.start], QTextCursor.MoveMode.KeepAnchor)
        self.setTextCursor(cursor)
        self.centerCursor()

    def go_to(self, position: int) -> None:
        cursor = self.textCursor()
        cursor.setPosition(self._starts[position])
        self.setTextCursor(cursor)

    def scroll_to(self, position: int | None) -> None:
        """Puts a token in the top line, or with None shows the end."""
        bar = self.verticalScrollBar()
        if position is None:
            # Reaching the end lays out its paragraphs, which moves the end.
            for _ in range(2):
                bar.setValue(bar.maximum())
            return
        block = self.document().findBlock(offset := self._starts[min(position, len(self._starts) - 1)])
        self.blockBoundingRect(block)
        line = block.layout().lineForTextPosition(offset - block.position())
        bar.setValue(block.firstLineNumber() + (line.lineNumber() if line.isValid() else 0))

    def copy_as(self, form: str) -> None:
        """Copies the selection, or everything if there is none, as "text", "ids" or "mixed"."""
        span = self.selected() if self.textCursor().hasSelection() else range(len(self.trace.ids))
        QGuiApplication.clipboard().setText(self._copied(form, span))

    def sizeHint(self) -> QSize:
        """A scrolling page sums these, and must scroll only once this is as small as it can be."""
        return self.minimumSize().expandedTo(self.minimumSizeHint())

    def createMimeDataFromSelection(self) -> QMimeData:
        data = QMimeData()
        data.setText(self._copied("text", self.selected()))
        return data

    def token_under(self, point: QPoint) -> int | None:
        area = QRect(point, point)
        return next(
            (position for position, rect in self._cells(area) if rect.adjusted(0, -1, 0, 1).contains(point)), None
        )

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        # Qt puts the cursor at the nearest gap, which may be the next token's start.
        if (
            not self.textCursor().hasSelection()
            and (position := self.token_under(event.position().toPoint())) is not None
        ):
            self.go_to(position)

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            position = self.token_under(event.pos())
            QToolTip.showText(event.globalPos(), "" if position is None else as_tooltip(self.describe(position)), self)
            return True
        return super().viewportEvent(event)

    def facts(self, position: int) -> list[str]:
        return wording.facts(self.trace, position) + self.more_facts(position)

    def describe(self, position: int) -> str:
        trace = self.trace
        lines = [wording.quoted(trace.spellings[trace.ids[position]]), *self.facts(position)]
        lines += [self._marks[position]] if position in self._marks else []
        if probabilities := trace.probabilities_at(position):
            likeliest = zip(probabilities.likeliest_ids, probabilities.likeliest_probabilities, strict=False)
            lines += [
                "",
                *(f"{percent(p)}\t{wording.quoted(trace.spellings[token])}" for token, p in likeliest),
            ]
        return "\n".join(lines)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() not in (Qt.Key.Key_Left, Qt.Key.Key_Right) or not self.trace.ids:
            super().keyPressEvent(event)
            return
        cursor, extends = self.textCursor(), event.modifiers() & Qt.KeyboardModifier.ShiftModifier
        if event.key() == Qt.Key.Key_Right:
            target = min(bisect_right(self._starts, cursor.position()), len(self._starts) - 1)
        else:
            target = max(bisect_left(self._starts, cursor.position()) - 1, 0)
        cursor.setPosition(
            self._starts[target], QTextCursor.MoveMode.KeepAnchor if extends else QTextCursor.MoveMode.MoveAnchor
        )
        self.setTextCursor(cursor)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and hasattr(self, "_starts"):
            self.setFont(theme.code_font())
            self._rewrite_in_place()

    def paintEvent(self, event: QPaintEvent) -> None:
        trace, colours, current = self.trace, theme.colours(), self.current
        by_origin: dict[Origin, list[QRectF]] = defaultdict(list)
        by_tint: dict[int, list[QRectF]] = defaultdict(list)
        edges, chips, outlined, marked = [], [], [], []
        tiles: list[tuple[Spelling, QRectF]] = []
        for position, rect in self._cells(event.rect(), merged=not (self.show_boundaries or self.show_heat)):
            if (kind := trace.spellings[trace.ids[position]].kind) is not Kind.TEXT:
                chips.append((kind, rect))
                tiles += [(trace.spellings[trace.ids[position]], rect)] * (kind is Kind.PICTURE)
            elif not self.show_heat:
                by_origin[Origin(trace.origins[position])].append(rect)
            if self.show_heat and (tint := self.tint(position)):
                by_tint[tint.rgba()].append(rect)
            if self.show_boundaries and kind is Kind.TEXT:
                edges.append(QRectF(rect.right() - 0.5, rect.top() + 1, 1, rect.height() - 2))
            outlined += [rect] * (position == current)
            marked += [QRectF(rect.left(), rect.bottom() - 1.5, rect.width(), 2.5)] if position in self._marks else []
        with QPainter(self.viewport()) as painter:
            painter.setPen(Qt.PenStyle.NoPen)
            fills = [(origin_colour(origin), rects) for origin, rects in by_origin.items()]
            for colour, rects in fills + [(QColor.fromRgba(rgba), rects) for rgba, rects in by_tint.items()]:
                if colour:
                    painter.setBrush(colour)
                    painter.drawRects(rects)
            painter.setBrush(QColor(colours.faint))
            painter.drawRects(edges)
            painter.setBrush(QColor(colours.number))
            painter.drawRects(marked)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for kind, rect in chips:
                style = Qt.PenStyle.DotLine if kind is Kind.BYTE else Qt.PenStyle.SolidLine
                painter.setPen(QPen(theme.translucent(kind_colour(kind), 0.9 if kind is Kind.BYTE else 0.45), 1, style))
                painter.setBrush(theme.translucent(kind_colour(kind), 0.12))
                painter.drawRoundedRect(rect.adjusted(1, 0.5, -1, -0.5), 5, 5)
            painter.setBrush(Qt.BrushStyle.NoBrush)
            for spelling, rect in tiles:
                width = wording.THUMBNAIL_CHARACTERS * self.fontMetrics().horizontalAdvance("0")
                self.paint_picture(
                    painter, QRectF(rect.left() + 1, rect.top() + 0.5, width, rect.height() - 1), spelling
                )
            painter.setPen(QPen(QColor(colours.accent if self.hasFocus() else colours.text), 1.6))
            for rect in outlined:
                painter.drawRoundedRect(rect.adjusted(0.5, 0.5, -0.5, -0.5), 4, 4)
        super().paintEvent(event)

    def _heat(self, position: int) -> QColor | None:
        return heat_colour(drawn.probability) if (drawn := self.trace.probabilities_at(position)) else None

    def _on_cursor(self) -> None:
        self.viewport().update()
        self.current_changed.emit()

    def _token_at(self, offset: int) -> int:
        return max(min(bisect_right(self._starts, offset) - 1, len(self._starts) - 2), 0)

    def _after(self, position: int) -> int:
        """The next token that has a text of its own, as only the first of a picture's has."""
        return bisect_right(self._starts, self._starts[position + 1]) - 1

    def _copied(self, form: str, span: range) -> str:
        if form == "text":
            return self.trace.text(span.start, span.stop)
        values = (self.trace.public_ids if form == "ids" else self.trace.mixed)(span.start, span.stop)
        return json.dumps(values, ensure_ascii=False)

    def _rewrite_in_place(self) -> None:
        top, current = None if self.is_at_end else self.first_visible, self.current
        self._rewrite()
        if current is not None:
            self.go_to(current)
        self.scroll_to(top)

    def _rewrite(self) -> None:
        self._starts, self._texts, self._since_break = [0], {}, 0
        with QSignalBlocker(self):
            self.clear()
            self._append()
            self.moveCursor(QTextCursor.MoveOperation.Start)
        self.current_changed.emit()

    def _append(self) -> None:
        ids, spellings = self.trace.ids[len(self._starts) - 1 :], self.trace.spellings
        fresh = set(ids)
        self._texts |= {
            token: wording.shown(spellings[token], self.show_whitespace) for token in fresh - self._texts.keys()
        }
        texts = [self._texts[token] for token in ids]
        start = 0
        for token, run in groupby(ids if is_picture(min(fresh, default=0)) else ()):
            count = len(list(run))
            if is_picture(token):
                texts[start : start + count] = [wording.shown_tile(count), *[""] * (count - 1)]
            start += count
        for index, text in enumerate(texts):
            if not text:
                continue
            self._since_break = 0 if "\n" in text else self._since_break + 1
            if self._since_break == _LONGEST_PARAGRAPH_TOKENS:
                texts[index], self._since_break = text + "\n", 0
        self._starts += accumulate(map(utf16_length, texts), initial=self._starts.pop())
        styles = {kind: QTextCharFormat() for kind in (None, *wording.SIGNS)}
        for kind in wording.SIGNS:
            # An end token's red could not be read on a heat map's.
            styles[kind].setForeground(QColor(theme.colours().text if self.show_heat else kind_colour(kind)))
        marker_kinds = {token: kind for token in fresh if (kind := spellings[token].kind).is_marker}
        cursor, start = QTextCursor(self.document()), 0
        cursor.movePosition(QTextCursor.MoveOperation.End)
        # The reader's cursor must not be carried along by text that arrives at its position.
        own = self.textCursor()
        own.setKeepPositionOnInsert(True)
        cursor.beginEditBlock()
        for marker_kind, group in groupby(map(marker_kinds.get, ids)):
            end = start + len(list(group))
            cursor.insertText("".join(texts[start:end]), styles[marker_kind])
            start = end
        cursor.endEditBlock()
        if own.position() != self.textCursor().position() or own.anchor() != self.textCursor().anchor():
            scrolled = self.verticalScrollBar().value()
            own.setKeepPositionOnInsert(False)
            self.setTextCursor(own)
            self.verticalScrollBar().setValue(scrolled)

    def _lines(self, area: QRect) -> Iterator[tuple[QTextLine, int, float, float]]:
        """The laid-out lines in `area`, each with its paragraph's offset in the document and its place on screen."""
        block, shift = self.firstVisibleBlock(), self.contentOffset()
        top = self.blockBoundingGeometry(block).top() + shift.y()
        while block.isValid() and top <= area.bottom():
            height, layout = self.blockBoundingRect(block).height(), block.layout()
            for number in range(layout.lineCount() if top + height >= area.top() else 0):
                line = layout.lineAt(number)
                if area.top() - line.height() <= (y := top + line.y()) <= area.bottom():
                    yield line, block.position(), shift.x(), y
            block, top = block.next(), top + height

    def _cells(self, area: QRect, merged: bool = False) -> Iterator[tuple[int, QRectF]]:
        """Each token's rectangle on each line. With `merged`, one stands for a run of plain tokens of one origin."""
        starts, trace, special = self._starts, self.trace, {*self._marks, self.current}

        def is_plain(position: int) -> bool:
            return position not in special and trace.spellings[trace.ids[position]].kind is Kind.TEXT

        for line, base, x, y in self._lines(area) if len(starts) > 1 else ():
            low = base + line.textStart()
            high, height = low + line.textLength(), line.height()
            position, left = self._token_at(low), line.cursorToX(low - base)[0]  # type: ignore[index]
            while position < len(starts) - 1 and starts[position] < high:
                end = self._after(position)
                if merged and is_plain(position):
                    origin = trace.origins[position]
                    while (
                        end < len(starts) - 1 and starts[end] < high and trace.origins[end] == origin and is_plain(end)
                    ):
                        end += 1
                right = line.cursorToX(min(starts[end], high) - base)[0]  # type: ignore[index]
                yield position, QRectF(x + min(left, right), y, abs(right - left), height)
                position, left = end, right
