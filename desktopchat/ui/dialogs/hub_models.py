"""Finding a model to download."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from PySide6.QtWidgets import QLineEdit, QWidget

from desktopchat.core.errors import AppError
from desktopchat.core.machine import Machine
from desktopchat.core.offers import Repository, SearchHit
from desktopchat.core.units import format_bytes
from desktopchat.library import offers
from desktopchat.library.catalogue import starters
from desktopchat.library.placement import Fit, fit_of_download
from desktopchat.ui.dialogs.questions import ask_text
from desktopchat.ui.dialogs.table import Table
from desktopchat.ui.notices import Notice
from desktopchat.ui.widgets import Button, ElidedLabel, IconButton, column, label, row
from desktopchat.viewmodels.services import Services

if TYPE_CHECKING:
    from desktopchat.library.hub import Hub

T = TypeVar("T")
_QUANTISATION_HINT = "A quantisation trades quality for size: a higher number is better and larger."


class HubModels(QWidget):
    """Shows the starters, then a search's hits, then one repository's files."""

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._services = services
        self._starters = starters()
        self._hits: list[SearchHit] | None = None
        self._repository: Repository | None = None
        self._wanted = ""
        self._questions = 0
        self._machine: Machine | None = None
        self.query = QLineEdit(placeholderText="Search Hugging Face, or paste a repository’s name or address")
        self.query.setAccessibleName("Search Hugging Face")
        self._back = IconButton("left", "Back", self._go_back)
        self.heading = ElidedLabel(look="heading")
        self.table = Table("Models to download", "Model")
        self.details, self.notice = label(look="caption", wrap=True), Notice()
        self.go_button = Button("Download", self._go, "primary")
        heading = row(self._back, (self.heading, 1), spacing=4)
        heading.addStrut(28)
        self.setLayout(
            column(
                row((self.query, 1), Button("Search", self._search, icon="search")),
                heading,
                (self.table, 1),
                self.details,
                self.notice,
                row(Button("Access token…", self._ask_for_token), None, self.go_button),
            )
        )
        self.query.returnPressed.connect(self._search)
        self.table.currentItemChanged.connect(self._describe)
        self.table.itemActivated.connect(self._go)
        services.library.engine_changed.connect(self._on_machine)
        self._show()

    def _on_machine(self) -> None:
        if self._services.library.machine is not self._machine:
            self._show()

    def _fit(self, size: int) -> str:
        return fit_of_download(size, self._machine) if self._machine else ""

    def _show(self) -> None:
        self._machine = self._services.library.machine
        self._back.setVisible(self._repository is not None or self._hits is not None)
        if repository := self._repository:
            self._show_repository(repository)
        elif self._hits is not None:
            rows = [[hit.repository, f"{hit.downloads:,}", "Gated" * hit.gated] for hit in self._hits]
            self._fill(
                "Search results" if rows else "Nothing was found. Try fewer words.",
                ["Repository", "Downloads", ""],
                rows,
                0,
            )
        else:
            fits = [self._fit(starter.size) for starter in self._starters]
            # The strongest that fits the GPU, or without one the strongest that answers at once.
            quick = [
                fit == Fit.GPU or (fit == Fit.RAM and "Reasoning" not in s.abilities)
                for s, fit in zip(self._starters, fits, strict=True)
            ]
            best = max((index for index, is_quick in enumerate(quick) if is_quick), default=0)
            rows = [
                [starter.title, format_bytes(starter.size), fits[index], "Recommended" * (index == best)]
                for index, starter in enumerate(self._starters)
            ]
            self._fill("Starters", ["Model", "Download", "On this machine", ""], rows, best)

    def _show_repository(self, repository: Repository) -> None:
        listed = repository.offers
        best = offers.recommended(listed, self._machine) if self._machine else None
        rows = [
            [
                offer.name.rpartition("/")[2],
                offer.quantisation,
                format_bytes(offer.size),
                self._fit(offer.model_size),
                "Recommended" * (offer is best),
            ]
            for offer in listed
        ]
        current = best or listed[0]
        with contextlib.suppress(AppError):
            current = offers.choose(repository, self._wanted) if self._wanted else current
        title = f"{repository.name} · licence: {repository.licence or 'not stated'}" + " · gated" * repository.gated
        self._fill(title, ["File", "Quant", "Size", "On this machine", ""], rows, listed.index(current))

    def _fill(self, heading: str, headings: list[str], rows: list[list[str]], current: int) -> None:
        self.heading.setText(heading)
        self.table.set_headings(headings)
        self.table.show_rows(rows, [Fit.NONE in cells for cells in rows], current)
        self._describe()

    def _describe(self) -> None:
        index, text = self.table.current_row, ""
        if index >= 0 and self._repository:
            offer = self._repository.offers[index]
            text = f"One model in {len(offer.files)} parts." if len(offer.files) > 1 else _QUANTISATION_HINT
            text = "These are safetensors, which are converted to GGUF after the download." if offer.converts else text
        elif index >= 0 and self._hits is None:
            text = f"{self._starters[index].about} From {self._starters[index].repository}."
        self.details.setText(text)
        self.go_button.setText("Show its files" if self._hits is not None and not self._repository else "Download")
        self.go_button.setEnabled(index >= 0)

    def _go_back(self) -> None:
        self._questions += 1
        self._hits, self._repository = self._hits if self._repository else None, None
        self.notice.hide()
        self._show()

    def _go(self) -> None:
        if (index := self.table.current_row) < 0:
            return
        if self._repository:
            self._services.downloads.add(self._repository.offers[index])
        elif self._hits is not None:
            name, self._wanted = self._hits[index].repository, ""
            self._ask(lambda hub: hub.repository(name), self._show_answer)
        else:
            starter = self._starters[index]
            self._ask(starter.find_on, self._services.downloads.add)

    def _search(self) -> None:
        text = self.query.text().strip()

        def look_up(hub: "Hub") -> Repository | list[SearchHit]:
            from desktopchat.library.hub import parse_reference

            reference = parse_reference(text)
            self._wanted = reference[1] if reference else ""
            return hub.repository(reference[0]) if reference else hub.search(text)

        if text:
            self._ask(look_up, self._show_answer)

    def _show_answer(self, answer: Repository | list[SearchHit]) -> None:
        self._hits, self._repository = (self._hits, answer) if isinstance(answer, Repository) else (answer, None)
        self._show()

    def _ask(self, question: Callable[["Hub"], T], on_answer: Callable[[T], object]) -> None:
        self._questions += 1
        number = self._questions

        def answered(answer: T) -> None:
            if number == self._questions:
                self.notice.hide()
                on_answer(answer)

        def failed(error: AppError) -> None:
            if number == self._questions:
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
