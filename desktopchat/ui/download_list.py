from PySide6.QtWidgets import QFrame, QWidget

from desktopchat.ui.widgets import ElidedLabel, IconButton, column, label, progress_bar, restyle, row
from desktopchat.viewmodels.downloads import Downloads, Item, State


class _Row(QFrame):
    def __init__(self, downloads: Downloads, item: Item) -> None:
        super().__init__()
        self.setObjectName("card")
        self._item = item
        self._name = item.download.offer.name.rpartition("/")[2]
        self._status, self._bar = label(look="caption", wrap=True), progress_bar(f"Download of {self._name}")
        self._toggle = IconButton(
            "pause", "Pause", lambda: (downloads.resume if item.state is State.PAUSED else downloads.pause)(item)
        )
        cancel = IconButton("close", "Cancel download", lambda: downloads.cancel(item))
        text = column(ElidedLabel(self._name), self._bar, self._status, spacing=4)
        self.setLayout(row((text, 1), self._toggle, cancel, spacing=4, margins=(12, 8, 8, 8)))

    def refresh(self) -> None:
        self._status.setText(self._item.status)
        restyle(self._status, "look", "error" if self._item.error else "caption")
        self._bar.setValue(int(self._item.fraction * 1000))
        self._toggle.become(*(("play", "Resume") if self._item.state is State.PAUSED else ("pause", "Pause")))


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
        for item in self._downloads.items:
            if item not in self._rows:
                self._rows[item] = _Row(self._downloads, item)
                self._layout.addWidget(self._rows[item])
            self._rows[item].refresh()
