"""Opens the chats. A migration or a repair can take long, and then a small window says so."""

import threading

from PySide6.QtCore import QEventLoop
from PySide6.QtWidgets import QApplication

from desktopchat.chat.changes import Publish
from desktopchat.chat.service import ChatService
from desktopchat.paths import Folders
from desktopchat.ui.widgets import column, frame, label, progress_bar

_SECONDS_UNNOTICED = 0.7


def open_service(folders: Folders, publish: Publish) -> ChatService:
    results: list[ChatService | Exception] = []

    def work() -> None:
        try:
            results.append(ChatService(folders, publish))
        except Exception as error:
            results.append(error)

    (thread := threading.Thread(target=work, name="opening", daemon=True)).start()
    thread.join(_SECONDS_UNNOTICED)
    if thread.is_alive():
        _wait_in_sight(thread)
    if isinstance(results[0], Exception):
        raise results[0]
    return results[0]


def _wait_in_sight(thread: threading.Thread) -> None:
    (progress := progress_bar("Getting the chats ready")).setMaximum(0)
    window = frame(
        column(label("Getting your chats ready. After an update, this can take a while."), progress, margins=24)
    )
    window.setWindowTitle("DesktopChat")
    window.show()
    while thread.is_alive():
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
        thread.join(0.03)
    window.hide()
    window.deleteLater()
