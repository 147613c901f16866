"""The app's end of one server's helper process. Any thread may use it."""

import itertools
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

import msgspec

from desktopchat.core import pipe
from desktopchat.core.children import end_process_tree, process_name, start_child
from desktopchat.core.errors import AppError
from desktopchat.core.parts import Outcome
from desktopchat.core.stopping import StopFlag
from desktopchat.tools import servers
from desktopchat.tools.protocol import (
    Answered,
    Asked,
    Call,
    Failed,
    GetPrompt,
    Launched,
    Listed,
    Logged,
    ReadResource,
    Report,
)
from desktopchat.tools.servers import Server

_SECONDS_TO_CLOSE = 2


class Connection:
    """It starts at once. After a failure it is of no more use."""

    def __init__(self, server: Server, on_change: Callable[[], object]) -> None:
        self.server, self._on_change = server, on_change
        # None until the server is ready.
        self.listed: Listed | None = None
        self.problem = self.log = self._process = ""
        self._changed, self._writing = threading.Condition(), threading.Lock()
        self._numbers = itertools.count(1)
        self._answers: dict[int, Answered | None] = {}
        self._child: subprocess.Popen[bytes] | None = None
        self._reader = threading.Thread(target=self._run, name="tool server", daemon=True)
        self._reader.start()

    def wait_until_ready(self, stop: StopFlag) -> Listed:
        """Raises AppError if it has failed."""
        self._wait(lambda: self.listed, stop, None)
        if self.problem or not self.listed:
            raise AppError(self.problem)
        return self.listed

    def ask(self, question: Call | GetPrompt | ReadResource, stop: StopFlag) -> Answered:
        """Raises AppError if the server fails or takes too long. Then, or at Stop, it is told to give up."""
        self.wait_until_ready(stop)
        self._answers[number := next(self._numbers)] = None
        try:
            self._write(Asked(number, question))
            self._wait(lambda: self._answers[number], stop, self.server.seconds_to_answer)
        finally:
            if not (answer := self._answers.pop(number)):
                self._write(Asked(number, None))
        if not answer:
            limit = f"{self.server.seconds_to_answer:g} seconds"
            raise AppError(self.problem or f"{self.server.name} did not answer within the limit of {limit}.")
        return answer

    def read(self, question: GetPrompt | ReadResource, stop: StopFlag) -> Answered:
        """Any failure raises AppError."""
        if (answer := self.ask(question, stop)).outcome is not Outcome.DONE:
            raise AppError(answer.text)
        return answer

    def stop(self) -> None:
        """Returns at once."""
        self._fail(f"{self.server.name} was stopped.")

    def wait_until_ended(self) -> None:
        self._reader.join(2 * _SECONDS_TO_CLOSE)

    def _wait(self, condition: Callable[[], object], stop: StopFlag, seconds: float | None) -> None:
        with stop.waking(self._wake), self._changed:
            self._changed.wait_for(lambda: condition() or self.problem or stop.is_set(), seconds)
        stop.check()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _write(self, message: Asked | Server) -> None:
        with self._writing, suppress(OSError, ValueError):
            assert self._child and self._child.stdin
            pipe.write(self._child.stdin, message)

    def _fail(self, problem: str) -> None:
        self.problem = self.problem or problem
        self._wake()

    def _run(self) -> None:
        try:
            server = self.server.expanded()
            self._child = child = start_child("desktopchat.tools.helper", runs_programs=True)
        except (AppError, OSError) as error:
            self._fail(str(error))
            self._on_change()
            return
        (listener := threading.Thread(target=self._listen, args=[child], name="tool server", daemon=True)).start()
        self._write(server)
        with self._changed:
            if not self._changed.wait_for(lambda: self.listed or self.problem, servers.SECONDS_TO_START):
                self._fail(f"{server.name} was not ready within the limit of {servers.SECONDS_TO_START} seconds.")
            self._changed.wait_for(lambda: self.problem)
        self._on_change()
        self._end(child, listener)

    def _listen(self, child: subprocess.Popen[bytes]) -> None:
        assert child.stdout
        decoder = msgspec.msgpack.Decoder(Report)
        while report := pipe.read(child.stdout, decoder):
            if isinstance(report, Listed):
                self.listed = report
            elif isinstance(report, Logged):
                self.log = report.log
            elif isinstance(report, Launched):
                self._process = report.process
            elif isinstance(report, Failed):
                self._fail(f"{self.server.name} {'failed' if self.listed else 'could not start'}: {report.reason}.")
            elif report.number in self._answers:
                self._answers[report.number] = report
            self._wake()
            self._on_change()
        self._fail(f"The connection to {self.server.name} ended unexpectedly.")

    def _end(self, child: subprocess.Popen[bytes], listener: threading.Thread) -> None:
        """The helper ends its server. This is for where it cannot."""
        assert child.stdin
        if self._writing.acquire(timeout=_SECONDS_TO_CLOSE / 2):
            with suppress(OSError):
                child.stdin.close()
            self._writing.release()
        listener.join(_SECONDS_TO_CLOSE)
        for process in (process_name(child.pid), self._process):
            end_process_tree(process)
        listener.join()
        with suppress(OSError), child:
            pass
