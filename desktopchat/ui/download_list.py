from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtWidgets import QFrame, QScrollArea, QWidget

from desktopchat.ui.widgets import ElidedLabel, IconButton, column, label, progress_bar, row, show_text
from desktopchat.viewmodels.downloads import Downloads, Item, State


class _Row(QFrame):
    def __init__(self, downloads: Downloads, item: Item) -> None:
        super().__init__()
        self.setObjectName("card")
        self._item = item
        name = item.download.offer.name.rpartition("/")[2]
        self._status, self._error = label(look="caption"), label(look="error", wrap=True)
        self._bar = progress_bar(f"Download of {name}")
        self._toggle = IconButton(
            "pause", "Pause", lambda: (downloads.resume if item.state is State.PAUSED else downloads.pause)(item)
        )
        cancel = IconButton("close", "Cancel download", lambda: downloads.cancel(item))
        text = column(row((ElidedLabel(name), 1), self._status), self._bar, self._error, spacing=6)
        self.setLayout(row((text, 1), row(self._toggle, cancel, spacing=0), margins=(12, 8, 8, 10)))

    def refresh(self) -> None:
        item = self._item
        self._status.setText(item.status)
        show_text(self._error, item.error)
        self._bar.setValue(int(item.fraction * 1000))
        resume = ("retry", "Try again") if item.error else ("play", "Resume")
        self._toggle.become(*(resume if item.state is State.PAUSED else ("pause", "Pause")))


class DownloadList(QWidget):
    def __init__(self, downloads: Downloads) -> None:
        super().__init__()
        self._downloads = downloads
        self._rows: dict[Item, _Row] = {}
        self._layout = column(spacing=4)
        self.setLayout(self._layout)
        downloads.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        for item in self._rows.keys() - set(self._downloads.items):
            self._rows[item].hide()
            self._rows.pop(item).deleteLater()
        for place, item in enumerate(self._downloads.items):
            if item not in self._rows:
                self._rows[item] = _Row(self._downloads, item)
            if self._layout.indexOf(self._rows[item]) != place:
                self._layout.removeWidget(self._rows[item])
                self._layout.insertWidget(place, self._rows[item])
            self._rows[item].refresh()


class ShortScroll(QScrollArea):
    """As tall as its content, up to a share of the window."""

    def __init__(self, content: QWidget, share: float) -> None:
        super().__init__(widgetResizable=True)
        self._content, self._share = content, share
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWidget(content)
        self.fit()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Resize):
            self.fit()
        return super().eventFilter(watched, event)

    def fit(self) -> None:
        wanted = max(self._content.heightForWidth(self.viewport().width()), self._content.minimumSizeHint().height())
        self.setFixedHeight(min(wanted, int(self.window().height() * self._share)))
