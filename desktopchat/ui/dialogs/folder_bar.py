"""The line under the library that says where downloads go, and moves them elsewhere."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices, QShowEvent
from PySide6.QtWidgets import QMenu, QWidget

from desktopchat.core.units import counted, format_bytes
from desktopchat.library.listing import OWN_SOURCE
from desktopchat.ui.dialogs import files
from desktopchat.ui.dialogs.questions import confirm
from desktopchat.ui.notices import Notice
from desktopchat.ui.widgets import Button, ElidedLabel, add_action, as_tooltip, column, frame, label, pop_up, row
from desktopchat.viewmodels.services import Services


class FolderBar(QWidget):
    def __init__(self, services: Services) -> None:
        super().__init__()
        self._folder, self._library, self._default = services.models_folder, services.library, services.folders.models
        self.place, self.space, self.notice = ElidedLabel(look="caption"), label(look="caption"), Notice()
        button = Button("Models folder…", lambda: pop_up(button, self._fill_menu), "quiet", "folder")
        self._line = frame(row(button, (self.place, 1), self.space))
        self.setLayout(column(self.notice, self._line, spacing=4))
        self._folder.changed.connect(self._refresh)
        self._library.entries_changed.connect(self._folder.measure)
        self._refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self._folder.measure()

    def _own_sizes(self) -> list[int]:
        return [entry.file.size for entry in self._library.entries if entry.source == OWN_SOURCE and entry.file]

    def _refresh(self) -> None:
        folder, show = self._folder, self.notice.show_notice
        self.place.setText(str(folder.path))
        self.place.setToolTip(as_tooltip(str(folder.path)))
        used = format_bytes(sum(self._own_sizes()))
        self.space.setText("" if folder.free is None else f"{used} used · {format_bytes(folder.free)} free")
        self._line.setVisible(not folder.is_moving)
        if folder.is_moving:
            show(folder.news, actions=[("Cancel", folder.cancel)], fraction=folder.fraction)
        elif folder.is_missing and not folder.news:
            actions = [("Choose another…", self._choose)]
            show("The models folder is not there: connect its disk, or choose another.", "warning", actions)
        else:
            show(folder.news, "error" if folder.has_failed else "plain", on_dismiss=partial(folder.tell, ""))

    def _fill_menu(self, menu: QMenu) -> None:
        path = self._folder.path
        add_action(menu, "Open the folder", lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(path)))
        add_action(menu, "Move it to another folder or disk…", self._choose)
        if path != self._default:
            add_action(menu, "Move it back to its first place", partial(self._propose, self._default))

    def _choose(self) -> None:
        files.choose_folder(self, "Choose where to keep models", self._propose)

    def _propose(self, chosen: Path) -> None:
        self._folder.propose(chosen, self._confirm)

    def _confirm(self, target: Path) -> None:
        if sizes := self._own_sizes():
            question = (
                f"Move {counted(len(sizes), 'model')} ({format_bytes(sum(sizes))}) to {target}? "
                "Chats and settings follow them, and new downloads go there. You can keep chatting meanwhile."
            )
        else:
            question = f"Keep downloaded models in {target} from now on?"
        confirm(self, "Move the models folder", question, "Move", partial(self._folder.move, target))
