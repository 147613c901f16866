"""Unexpected errors: shown with their details, and logged without any text that could be a chat's."""

import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from types import TracebackType

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtWidgets import QApplication, QDialog

from desktopchat import __version__


class BugReports(QObject):
    _caught = Signal(str)

    def __init__(self, logs: Path, parent: QObject) -> None:
        super().__init__(parent)
        self._dialog: QDialog | None = None
        self._log_path = logs / "desktopchat.log"
        self._caught.connect(self._show, Qt.ConnectionType.QueuedConnection)

    def install(self) -> None:
        sys.excepthook = self.report
        threading.excepthook = lambda failure: self.report(failure.exc_type, failure.exc_value, failure.exc_traceback)

    def report(self, kind: type[BaseException], error: BaseException | None, trace: TracebackType | None) -> None:
        # Imported here, since start-up should not pay for what is seldom needed.
        import logging.handlers
        import platform
        import traceback

        about = f"DesktopChat {__version__} on {platform.platform()}\n"
        # An exception's message may quote a chat, so the log gets only its type and where it happened.
        entry = f"{time.ctime()} {about}{''.join(traceback.format_tb(trace))}{kind.__name__}"
        with (
            suppress(OSError),
            closing(logging.handlers.RotatingFileHandler(self._log_path, "a", 500_000, 1, "utf-8")) as log,
        ):
            log.handle(logging.makeLogRecord({"msg": entry}))
        self._caught.emit(about + "".join(traceback.format_exception(kind, error, trace)))

    def _show(self, details: str) -> None:
        from desktopchat.ui.dialogs.questions import show_details

        if self._dialog is None:
            summary = (
                "Something unexpected went wrong. These details will help to fix it; read them before you share them."
            )
            self._dialog = show_details(QApplication.activeWindow(), "DesktopChat", summary, details)
            self._dialog.destroyed.connect(self._on_closed)

    def _on_closed(self) -> None:
        self._dialog = None
