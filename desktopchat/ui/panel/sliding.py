"""A number with a slider."""

from collections.abc import Sequence

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QWidget

from desktopchat.ui.fields import Number, Slider
from desktopchat.ui.panel.section import field_row
from desktopchat.ui.widgets import column


def steps(low: float, high: float, step: float) -> list[float]:
    return [round(low + step * index, 4) for index in range(round((high - low) / step) + 1)]


class SlidingNumber(QWidget):
    """The slider offers the usual values, and the field takes any. Both report through the field's `edited`."""

    def __init__(self, number: Number, stops: Sequence[float] = ()) -> None:
        super().__init__()
        self.number, self.slider = number, Slider(number.accessibleName())
        # The field's arrow keys do the same.
        self.slider.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        # What the user drags past is only shown: a change may load the model again.
        self.slider.setTracking(False)
        self.setLayout(column(field_row(number.accessibleName(), number), self.slider, spacing=0))
        self.set_stops(stops)
        self.slider.sliderMoved.connect(lambda index: number.show_value(self._stops[index]))
        self.slider.valueChanged.connect(self._on_slider)
        self.slider.sliderReleased.connect(lambda: self._on_slider(self.slider.sliderPosition()))

    def set_stops(self, stops: Sequence[float]) -> None:
        self._stops = stops
        with QSignalBlocker(self.slider):
            self.slider.setMaximum(max(len(stops) - 1, 0))
        self.slider.setPageStep(max(len(stops) // 10, 1))
        self.slider.setVisible(bool(stops))

    def show_value(self, value: float | None, unset_means: float = 0) -> None:
        if not self.slider.isSliderDown():
            self.number.show_value(value)
            distances = [abs(stop - (unset_means if value is None else value)) for stop in self._stops]
            with QSignalBlocker(self.slider):
                self.slider.setValue(distances.index(min(distances)) if distances else 0)

    def _on_slider(self, index: int) -> None:
        self.number.show_value(self._stops[index])
        self.number.edited.emit(self.number.number())
