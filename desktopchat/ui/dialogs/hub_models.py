"""Finding a model to download."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence, QShortcut, QShowEvent
from PySide6.QtWidgets import QLineEdit, QWidget

from desktopchat.core.errors import AppError
from desktopchat.core.offers import Offer, Repository, SearchHit
from desktopchat.library import offers
from desktopchat.library.catalogue import Starter
from desktopchat.ui.dialogs.hub_rows import Listed, list_files, list_hits, list_starters
from desktopchat.ui.dialogs.model_details import DetailsCard
from desktopchat.ui.dialogs.questions import ask_text
from desktopchat.ui.dialogs.table import Table
from desktopchat.ui.notices import Notice
from desktopchat.ui.widgets import Button, ElidedLabel, IconButton, column, row
from desktopchat.viewmodels.downloads import State
from desktopchat.viewmodels.services import Services

if TYPE_CHECKING:
    from desktopchat.library.hub import Hub

T = TypeVar("T")


class HubModels(QWidget):
    """Shows the starters, then a search's hits, then one repository's files."""

    chosen = Signal(str)

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._services = services
        self._hits: list[SearchHit] | None = None
        self._repository: Repository | None = None
        self._listed: dict[str, Listed] = {}
        # The row that the user has chosen. Until then the selection follows the recommendation.
        self._selected = ""
        self._questions = 0
        self.query = QLineEdit(placeholderText="Search Hugging Face, or paste a model’s name or address")
        self.query.setAccessibleName("Search Hugging Face")
        self._back = IconButton("left", "Back", self._go_back)
        self.heading, self.table, self.notice = ElidedLabel(look="heading"), Table("Models to download"), Notice()
        self.go_button, self._versions = Button("Download", self._go, "primary"), Button("All versions", self._browse)
        self.details = DetailsCard(row(self._versions, None, self.go_button, spacing=4))
        token = Button("Access token…", self._ask_for_token, "quiet")
        heading = row(self._back, (self.heading, 1), token, spacing=4)
        heading.addStrut(28)
        self.setLayout(
            column(
                row((self.query, 1), Button("Search", self._search, icon="search")),
                heading,
                (row((self.table, 3), (self.details, 2)), 1),
                self.notice,
                spacing=6,
            )
        )
        QShortcut(QKeySequence.StandardKey.Back, self, self._go_back)
        self.query.returnPressed.connect(self._search)
        self.table.currentRowChanged.connect(self._select)
        self.table.opened.connect(self._go)
        for signal in (services.library.engine_changed, services.library.entries_changed, services.downloads.changed):
            signal.connect(self._show)

    def showEvent(self, event: QShowEvent) -> None:
        self._show()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Down and self.query.hasFocus():
            self.table.setFocus()
        else:
            super().keyPressEvent(event)

    def _show(self) -> None:
        if not self.isVisible():
            return
        if self._repository:
            heading, listed = self._repository.name, list_files(self._services, self._repository)
        elif self._hits is not None:
            heading, listed = "Search results", list_hits(self._services, self._hits)
        else:
            heading, listed = "Good models to begin with", list_starters(self._services)
        self._listed = {each.row.key: each for each in listed}
        recommended = next((each.row.key for each in listed if each.is_recommended), "")
        current = self._selected if self._selected in self._listed else recommended
        self.heading.setText(heading)
        self._back.setVisible(self._repository is not None or self._hits is not None)
        self.table.show_rows([each.row for each in listed], current, "Nothing was found. Try fewer words.")
        self._describe()

    def _select(self) -> None:
        self._selected = self.table.current_key
        self._describe()

    def _describe(self) -> None:
        listed = self._listed.get(self.table.current_key)
        self.details.setVisible(listed is not None)
        if not listed:
            return
        self.details.show_details(listed.details)
        self._versions.setVisible(isinstance(listed.subject, Starter))
        is_under_way = listed.download is not None and listed.download.state is not State.PAUSED
        if isinstance(listed.subject, SearchHit):
            self.go_button.setText("Show its files")
        elif listed.download:
            self.go_button.setText("Downloading…" if is_under_way else "Resume download")
        else:
            self.go_button.setText("Chat with it" if listed.installed else "Download")
        self.go_button.setEnabled(not is_under_way and bool(listed.installed or not listed.details.problem))

    def _go_back(self) -> None:
        self._questions += 1
        self._selected = self._repository.name if self._repository else ""
        self._hits, self._repository = self._hits if self._repository else None, None
        self.notice.hide()
        self.table.setFocus()
        self._show()

    def _go(self) -> None:
        if not (listed := self._listed.get(self.table.current_key)) or not self.go_button.isEnabled():
            return
        downloads, self._selected = self._services.downloads, listed.row.key
        self.table.setFocus()
        if listed.download:
            downloads.resume(listed.download)
        elif listed.installed:
            self.chosen.emit(listed.installed)
        elif isinstance(listed.subject, Offer):
            downloads.add(listed.subject)
        elif isinstance(listed.subject, Starter):
            self._ask(listed.subject.find_on, downloads.add, is_replaceable=False)
        else:
            self._browse()

    def _browse(self) -> None:
        name = self._listed[self.table.current_key].subject.repository
        self.table.setFocus()
        self._ask(lambda hub: (hub.repository(name), ""), self._show_answer)

    def _search(self) -> None:
        text = self.query.text().strip()

        def look_up(hub: "Hub") -> tuple[Repository | list[SearchHit], str]:
            from desktopchat.library.hub import parse_reference

            if reference := parse_reference(text):
                return hub.repository(reference.repository, reference.branch), reference.wanted
            return hub.search(text), ""

        if text:
            self._ask(look_up, self._show_answer)

    def _show_answer(self, answer: tuple[Repository | list[SearchHit], str]) -> None:
        found, wanted = answer
        self._hits, self._repository = (self._hits, found) if isinstance(found, Repository) else (found, None)
        self._selected = ""
        if self._repository and wanted:
            try:
                self._selected = offers.choose(self._repository, wanted).files[0].path
            except AppError as error:
                self.notice.show_notice(str(error), "warning", on_dismiss=self.notice.hide)
        self._show()

    def _ask(
        self, question: Callable[["Hub"], T], on_answer: Callable[[T], object], is_replaceable: bool = True
    ) -> None:
        """Where the user has since asked something else, a replaceable question's answer is dropped."""
        self._questions += 1
        number = self._questions

        def answered(answer: T) -> None:
            if number == self._questions:
                self.notice.hide()
            if number == self._questions or not is_replaceable:
                on_answer(answer)

        def failed(error: AppError) -> None:
            if number == self._questions or not is_replaceable:
                self.notice.show_notice(str(error), "error", on_dismiss=self.notice.hide)

        self.notice.show_notice("Asking the hub…")
        self._services.downloads.ask_hub(question, answered, failed)

    def _ask_for_token(self) -> None:
        def save(token: str) -> None:
            self._services.tasks.run(lambda: self._services.downloads.save_token(token))

        prompt = (
            "Gated and private models need an access token, from huggingface.co/settings/tokens. "
            "It is sent to the hub and nowhere else. Save an empty field to remove it."
        )
        ask_text(self, "Access token", prompt, save, secret=True)
