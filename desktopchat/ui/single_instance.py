"""One window for each data folder. A second launch hands its file to the first, and ends."""

import hashlib
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QLockFile, QObject, Signal

from desktopchat.core.errors import AppError

if TYPE_CHECKING:
    from PySide6.QtNetwork import QLocalServer

_WAIT_SECONDS = 10


class SingleInstance(QObject):
    # With the file that the other launch was given, or an empty string.
    summoned = Signal(str)

    def __init__(self, data: Path, parent: QObject) -> None:
        super().__init__(parent)
        self._lock = QLockFile(str(data / "window.lock"))
        self._lock.setStaleLockTime(0)
        # Short, since a socket's path is limited to about a hundred bytes.
        self._name = "desktopchat-" + hashlib.sha256(os.fsencode(data.resolve())).hexdigest()[:20]
        self._server: QLocalServer

    def claim(self, file: Path | None) -> bool:
        """False if another process has the window, and has been told."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while not self._lock.tryLock(0) and self._lock.error() == QLockFile.LockError.LockFailedError:
            from PySide6.QtNetwork import QLocalSocket

            socket = QLocalSocket()
            socket.connectToServer(self._name)
            if socket.waitForConnected(200):
                socket.write(os.fsencode(file or "") + b"\0")
                socket.waitForBytesWritten(1000)
                return False
            if time.monotonic() > deadline:
                raise AppError("DesktopChat is already running but does not answer: close it and try again.")
            time.sleep(0.1)
        return True

    def listen(self) -> None:
        """Once the window is up. Until then, another launch waits."""
        from PySide6.QtNetwork import QLocalServer

        QLocalServer.removeServer(self._name)
        self._server = QLocalServer(self)
        self._server.setSocketOptions(QLocalServer.SocketOption.UserAccessOption)
        self._server.newConnection.connect(self._accept)
        self._server.listen(self._name)

    def stop_listening(self) -> None:
        """A launch that comes while this process is ending then waits for the lock."""
        self._server.close()

    def release(self) -> None:
        self._lock.unlock()

    def _accept(self) -> None:
        socket, received = self._server.nextPendingConnection(), bytearray()

        def read() -> None:
            received.extend(socket.readAll().data())
            if received.endswith(b"\0"):
                self.summoned.emit(os.fsdecode(bytes(received[:-1])))
                socket.deleteLater()

        socket.readyRead.connect(read)
