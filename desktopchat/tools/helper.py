"""The process that talks to one server, so that neither the SDK's weight nor a wild server reaches the app.

It ends its server, and then itself, when its input closes: that is, however the app ends.
"""

import asyncio
import codecs
import logging
import os
import threading
import time
from contextlib import suppress
from typing import IO, TYPE_CHECKING, NoReturn

import msgspec
import psutil

from desktopchat.core import pipe
from desktopchat.core.children import (
    end_process_tree,
    is_running,
    process_name,
    take_standard_input,
    take_standard_output,
)
from desktopchat.core.files import valid_unicode
from desktopchat.core.parts import Outcome
from desktopchat.tools.protocol import Answered, Asked, Failed, Launched, Logged, Report
from desktopchat.tools.secrets import Secrets
from desktopchat.tools.servers import Server

if TYPE_CHECKING:
    from desktopchat.tools.session import Session

_LOG_CHARACTERS, _MOST_ANSWER_CHARACTERS = 50_000, 4_000_000
_MOST_MEMORY = 1 << 30
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_LEAVE = 0.2, 0.5
_REFUSALS = {
    401: "it wants a key in a header (signing in through a browser is not supported)",
    403: "it refused the key in its headers",
    404: "there is no MCP server at that address",
}


class _Helper(logging.Handler):
    def __init__(self, server: Server, questions: IO[bytes]) -> None:
        super().__init__(logging.WARNING)
        self._server, self._secrets, self._input = server, Secrets(server), questions
        self._output, self._writing = take_standard_output(), threading.RLock()
        self._loop = asyncio.new_event_loop()
        self._questions: asyncio.Queue[Asked | None] = asyncio.Queue()
        self._log = self._sent_log = self._process = ""
        self._is_leaving = False

    def run(self) -> NoReturn:
        # The SDK complains there of lines that are not the protocol's.
        logging.getLogger().addHandler(self)
        for work in (self._listen, self._watch):
            threading.Thread(target=work, daemon=True).start()
        from desktopchat.tools.session import Session

        changed = asyncio.Event()
        session = Session(self._server, self._note, changed.set)
        try:
            self._loop.run_until_complete(self._serve(session, changed))
        except Exception as error:
            self._end(self._cause(error, session))
        self._end()

    def emit(self, record: logging.LogRecord) -> None:
        self._note(f"DesktopChat: {record.getMessage()[:300]}\n")

    async def _serve(self, session: "Session", changed: asyncio.Event) -> None:
        async def list_again() -> None:
            while await changed.wait():
                changed.clear()
                with suppress(Exception):
                    self._send(await session.listing())
                await asyncio.sleep(1)

        reading, writing = os.pipe()
        threading.Thread(target=self._read_errors, args=[reading], daemon=True).start()
        with os.fdopen(writing, "w") as errors:
            async with session.connected(errors):
                self._send(await session.listing())
                tasks = {0: asyncio.create_task(list_again())}
                while asked := await self._questions.get():
                    if asked.question:
                        tasks[asked.number] = task = asyncio.create_task(self._answer(session, asked))
                        task.add_done_callback(lambda _task, number=asked.number: tasks.pop(number))  # type: ignore[misc]
                    elif asked.number in tasks:
                        tasks[asked.number].cancel()

    async def _answer(self, session: "Session", asked: Asked) -> None:
        from mcp import ConnectionClosedError, SessionNotFoundError

        assert asked.question
        try:
            answer = await session.answer(asked.number, asked.question)
        except Exception as error:
            if isinstance(error, ConnectionClosedError | SessionNotFoundError):
                # The next call starts it anew.
                self._end(self._cause(error, session))
            answer = Answered(
                asked.number, f"{self._server.name} failed: {self._cause(error, session)}.", Outcome.FAILED
            )
        text = valid_unicode(self._secrets.hide(answer.text)[:_MOST_ANSWER_CHARACTERS])
        self._send(msgspec.structs.replace(answer, text=text))

    def _cause(self, error: BaseException, session: "Session") -> str:
        from mcp import ConnectionClosedError

        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if status := session.http_status:
            return _REFUSALS.get(status, f"it answered with the HTTP status {status}")
        if self._server.command and isinstance(error, FileNotFoundError):
            return f"the command {self._server.command} was not found. Install it, or give its full path"
        if self._server.command and isinstance(error, ConnectionClosedError):
            return self._last_words()
        text = error.strerror if isinstance(error, OSError) and error.strerror else str(error) or type(error).__name__
        is_transport = self._server.url and type(error).__module__.startswith("httpx")
        return "it cannot be reached: " * bool(is_transport) + " ".join(text.split())[:500].rstrip(".")

    def _last_words(self) -> str:
        time.sleep(_SECONDS_BETWEEN_LOOKS / 2)
        lines = [line.strip() for line in self._log.splitlines() if line.strip()]
        last = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1] if lines else "")
        return "it has stopped" + f", saying “{self._secrets.hide(last)[:300]}”" * bool(last)

    def _listen(self) -> None:
        decoder = msgspec.msgpack.Decoder(Asked)
        while asked := pipe.read(self._input, decoder):
            self._loop.call_soon_threadsafe(self._questions.put_nowait, asked)
        self._is_leaving = True
        self._loop.call_soon_threadsafe(self._questions.put_nowait, None)
        time.sleep(_SECONDS_TO_LEAVE)
        self._end()

    def _watch(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS if self._process or self._server.url else 0.02)
            self._find_server()
            self._send_log()
            if self._process and not (self._is_leaving or is_running(self._process)):
                self._end(self._last_words())
            if psutil.Process().memory_info().rss > _MOST_MEMORY:
                self._end(f"it sent a message too large for the limit of {_MOST_MEMORY >> 30} GB of memory")

    def _find_server(self) -> None:
        for child in psutil.Process().children() if self._server.command and not self._process else ():
            with suppress(psutil.Error, OSError):
                # Windows counts our hidden console as a child.
                if not "".join(child.cmdline()[:1]).lower().endswith("conhost.exe"):
                    self._process = process_name(child.pid)
                    self._send(Launched(self._process))
                    return

    def _read_errors(self, descriptor: int) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while data := os.read(descriptor, 1 << 16):
            self._note(decoder.decode(data))

    def _note(self, text: str) -> None:
        if len(log := self._log + text) > 2 * _LOG_CHARACTERS:
            # Before it is cut, which could leave half of a secret.
            log = self._secrets.hide(log)[-_LOG_CHARACTERS:]
        self._log = log

    def _send_log(self) -> None:
        if (log := self._log) is not self._sent_log:
            self._sent_log = log
            self._send(Logged(valid_unicode(self._secrets.hide(log)[-_LOG_CHARACTERS:])))

    def _send(self, report: Report) -> None:
        with self._writing, suppress(OSError):
            pipe.write(self._output, report)

    def _end(self, reason: str = "") -> NoReturn:
        with self._writing:
            self._find_server()
            self._send_log()
            if reason:
                self._send(Failed(valid_unicode(self._secrets.hide(reason))))
            end_process_tree(self._process)
            os._exit(0)


def main() -> None:
    if server := pipe.read(questions := take_standard_input(), msgspec.msgpack.Decoder(Server)):
        _Helper(server, questions).run()


if __name__ == "__main__":
    main()
