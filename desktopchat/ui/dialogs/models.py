from PySide6.QtCore import QSize
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QDialog, QStackedWidget, QWidget

from desktopchat.core.units import format_bytes
from desktopchat.ui.dialogs.hub_models import HubModels
from desktopchat.ui.dialogs.local_models import LocalModels
from desktopchat.ui.download_list import DownloadList
from desktopchat.ui.widgets import ElidedLabel, Segments, column, row
from desktopchat.viewmodels.services import Services


class ModelsWindow(QDialog):
    def __init__(self, services: Services, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Models")
        self._library = services.library
        self.pages, self.local, self.hub = (
            Segments("My models", "Get models"),
            LocalModels(services),
            HubModels(services),
        )
        self._machine = ElidedLabel(look="caption")
        stack = QStackedWidget()
        stack.addWidget(self.local)
        stack.addWidget(self.hub)
        self.pages.chosen.connect(stack.setCurrentIndex)
        top = row(self.pages, None, self._machine)
        self.setLayout(column(top, (stack, 1), DownloadList(services.downloads), spacing=12, margins=16))
        self.resize(QSize(900, 580).boundedTo(parent.size()))
        self._library.engine_changed.connect(self._describe_machine)
        self._describe_machine()

    def showEvent(self, event: QShowEvent) -> None:
        self._library.rescan()
        self._library.survey()

    def _describe_machine(self) -> None:
        if machine := self._library.machine:
            gpus = [f"{gpu.description}, {format_bytes(gpu.free)} free" for gpu in machine.gpus] or ["no GPU"]
            self._machine.setText(
                " · ".join([f"{format_bytes(machine.ram)} RAM, {format_bytes(machine.free_ram)} free", *gpus])
            )
