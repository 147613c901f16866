"""Short-lived threads for the network, the disk and long reads."""

import sys
import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar

from PySide6.QtCore import QObject, Qt, Signal

from desktopchat.core.errors import AppError, Cancelled, explain
from desktopchat.store.chats import ChatStore
from desktopchat.store.database import Database

T = TypeVar("T")


def as_app_error(error: Exception) -> AppError:
    """Anything unforeseen is also reported as a bug."""
    if isinstance(error, AppError):
        return error
    if isinstance(error, OSError):
        return AppError(explain(error))
    sys.excepthook(type(error), error, error.__traceback__)
    return AppError("Something unexpected went wrong.")


class Tasks(QObject):
    # Failures that their task has no place of its own to show.
    failed = Signal(str)
    _posted = Signal(object)

    def __init__(self, database: Path, parent: QObject) -> None:
        super().__init__(parent)
        self._database = database
        self._closed = False
        self.running = 0
        self._posted.connect(self._call, Qt.ConnectionType.QueuedConnection)

    def run(
        self,
        work: Callable[[], T],
        on_result: Callable[[T], object] = lambda _result: None,
        on_error: Callable[[AppError], object] | None = None,
    ) -> None:
        """The callbacks run on the UI thread."""

        def finish(callback: Callable[[], object]) -> None:
            self.running -= 1
            callback()

        def run() -> None:
            callback: Callable[[], object]
            try:
                callback = partial(on_result, work())
            except Cancelled:
                callback = partial(on_error or (lambda _error: None), AppError(""))
            except Exception as error:
                callback = partial(on_error or (lambda error: self.failed.emit(str(error))), as_app_error(error))
            self.post(partial(finish, callback))

        self.running += 1
        # Daemons, so that a stalled connection cannot keep the app from quitting.
        threading.Thread(target=run, name="task", daemon=True).start()

    def run_with_store(
        self,
        work: Callable[[ChatStore], T],
        on_result: Callable[[T], object] = lambda _result: None,
        on_error: Callable[[AppError], object] | None = None,
    ) -> None:
        def with_own_connection() -> T:
            with closing(Database(self._database)) as database:
                return work(ChatStore(database))

        self.run(with_own_connection, on_result, on_error)

    def post(self, callback: Callable[[], object]) -> None:
        """From any thread, has `callback` called on the UI thread."""
        if not self._closed:
            self._posted.emit(callback)

    def close(self) -> None:
        self._closed = True

    def _call(self, callback: Callable[[], object]) -> None:
        if not self._closed:
            callback()
