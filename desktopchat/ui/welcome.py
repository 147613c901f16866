"""What an empty chat shows."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

from desktopchat.core.errors import AppError
from desktopchat.core.offers import Offer
from desktopchat.core.units import counted, format_bytes
from desktopchat.library.catalogue import starters
from desktopchat.ui import icons
from desktopchat.ui.dialogs import files
from desktopchat.ui.download_list import DownloadList
from desktopchat.ui.notices import Notice
from desktopchat.ui.widgets import Button, column, frame, label, row
from desktopchat.viewmodels.workspace import Workspace


class Welcome(QWidget):
    # With the page of the Models window to show.
    models_requested = Signal(int)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._services = workspace, workspace.services
        self._starter = starters()[0]
        self._is_asking = False
        logo = label()
        logo.setPixmap(icons.app_icon().pixmap(64, 64))
        self.title, self._advice = label(look="title", wrap=True), label(look="muted", wrap=True)
        for centred in (logo, self.title, self._advice):
            centred.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        title = f"Download {self._starter.title} ({format_bytes(self._starter.size)})"
        self.download_button = Button(title, self._download, "primary")
        self._found = Button("", lambda: self.models_requested.emit(0))
        self.notice = Notice()
        self._choices = frame(
            column(
                self.download_button,
                DownloadList(self._services.downloads),
                self.notice,
                self._found,
                Button("Open a GGUF file…", lambda: files.choose_model(self, workspace.use_model)),
                Button("Browse other models", lambda: self.models_requested.emit(1)),
                margins=(0, 12, 0, 0),
            )
        )
        content = frame(column(logo, self.title, self._advice, self._choices, spacing=10))
        content.setMaximumWidth(420)
        self.setLayout(column(None, row(None, (content, 100), None), None, margins=20))
        for signal in (
            self._services.library.entries_changed,
            self._services.downloads.changed,
            workspace.shown.chat_changed,
            workspace.current_changed,
        ):
            signal.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        options = self._workspace.current.options
        if not options.model:
            texts = (
                "Welcome to DesktopChat",
                "Your chats stay on this machine. To begin, get a model or open one you have.",
            )
        elif options.raw:
            texts = (
                "Raw completion",
                "The model continues exactly what you write. Special tokens in your text are real.",
            )
        else:
            texts = ("What’s on your mind?", "Type a message below, or drop in a file to talk about.")
        self.title.setText(texts[0])
        self._advice.setText(texts[1])
        self._choices.setVisible(not options.model)
        found = sum(not entry.problem for entry in self._services.library.entries)
        self._found.setText(f"Choose from {counted(found, 'model')} on this machine")
        self._found.setVisible(bool(found))
        self.download_button.setEnabled(not self._is_asking)
        self.download_button.setVisible(not self._services.downloads.items)

    def _download(self) -> None:
        def answered(answer: Offer | AppError) -> None:
            self._is_asking = False
            self.notice.show_notice(str(answer) if isinstance(answer, AppError) else "", "error")
            if isinstance(answer, Offer):
                self._services.downloads.add(answer)
            self._refresh()

        self._is_asking = True
        self.notice.show_notice("Asking the hub…")
        self._refresh()
        self._services.downloads.ask_hub(self._starter.find_on, answered, answered)
