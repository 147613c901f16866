"""The process that holds one model. Its main thread only listens, so a stop or the app's end is always heard."""

import gc
import os
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING

import msgspec

from desktopchat.core import pipe
from desktopchat.core.children import (
    WINDOWS_ABORT,
    WINDOWS_ACCESS_VIOLATION,
    end_with_parent,
    take_standard_input,
    take_standard_output,
)
from desktopchat.core.errors import AppError, Bug, Cancelled, EngineDied, OutOfMemory, explain
from desktopchat.core.events import Delta, Event, Reading
from desktopchat.core.pipe import Aborting, Cancel, Ended, Failure, Happened, Limits, Resume, Run, Work
from desktopchat.core.stopping import StopFlag

if TYPE_CHECKING:
    from desktopchat.engine.engine import Engine

_IDLE_SECONDS_BEFORE_SAVING = 1
# Tokenizers and grammars recurse, some once for each character of a word. Windows allows no more.
_STACK_BYTES = 255 << 20


@dataclass(eq=False)
class _Job:
    run: Run
    stop: StopFlag = field(default_factory=StopFlag)
    keeps_reading: bool = True
    is_paused: bool = False


def _end_if_crashed(error: OSError) -> None:
    """On Windows, ctypes turns a crash into an error, after which the engine's memory cannot be trusted."""
    if sys.platform == "win32":
        if str(error).startswith("exception: "):
            # os._exit takes a status in its signed form.
            os._exit(WINDOWS_ACCESS_VIOLATION - (1 << 32) if "access violation" in str(error) else WINDOWS_ABORT)
        # The system's own errors are small numbers. Any other is the status of a crash.
        if error.winerror and not 0 < error.winerror < 1 << 16:
            os._exit(error.winerror if error.winerror < 0 else WINDOWS_ABORT)


class Helper:
    def __init__(self, cache: Path, reports: IO[bytes]) -> None:
        self._cache = cache
        self._reports = reports
        self._changed = threading.Condition()
        self._waiting: list[_Job | Limits] = []
        self._unfinished: dict[int, _Job] = {}
        self._engine: Engine | None = None

    def listen(self, commands: IO[bytes]) -> None:
        decoder: msgspec.msgpack.Decoder[pipe.Command] = msgspec.msgpack.Decoder(pipe.Command)
        while command := pipe.read(commands, decoder):
            with self._changed:
                if isinstance(command, Run):
                    self._waiting.append(self._unfinished.setdefault(command.job, _Job(command)))
                elif isinstance(command, Limits):
                    self._waiting.append(command)
                elif not isinstance(command, Resume):
                    self._cancel(command)
                elif job := self._unfinished.get(command.job):
                    job.is_paused = False
                self._changed.notify()

    def serve(self) -> None:
        limits = Limits(0, 0)
        # The first job tries again, and reports the failure.
        with suppress(AppError):
            self._engine = self._start_engine(limits)
        while True:
            with self._changed:
                is_idle = not self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS_BEFORE_SAVING)
            if is_idle and self._engine:
                self._engine.catch_up(lambda: not any(isinstance(task, _Job) for task in self._waiting))
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                task = self._waiting.pop(0)
            if isinstance(task, Limits):
                limits = task
            if self._engine:
                self._engine.set_limits(limits)
            if isinstance(task, _Job):
                self._run(task, limits)

    def _cancel(self, command: Cancel) -> None:
        if job := self._unfinished.get(command.job):
            job.keeps_reading = False
            if not command.gently:
                job.stop.set()

    def _report(self, report: pipe.Report) -> None:
        pipe.write(self._reports, report)

    def _start_engine(self, limits: Limits) -> "Engine":
        try:
            from desktopchat.engine import native
            from desktopchat.engine.engine import Engine

            native.start()
            # Starting makes little garbage, and what it made is there to stay.
            gc.freeze()
            gc.enable()
        except (ImportError, OSError, RuntimeError) as error:
            raise EngineDied(f"The engine cannot be started: {str(error).rstrip('.')}.") from error
        native.on_abort(lambda message: self._report(Aborting(message)))
        return Engine(self._cache, limits)

    def _run(self, job: _Job, limits: Limits) -> None:
        def emit(event: Event) -> None:
            job.is_paused = isinstance(event, Delta) and bool(job.run.request and job.run.request.is_paced)
            self._report(Happened(job.run.job, event))
            with self._changed:
                self._changed.wait_for(lambda: not job.is_paused or job.stop.is_set())
            if isinstance(event, Reading | Delta):
                self._run_previews(limits)

        failure = None
        try:
            job.stop.check()
            self._engine = self._engine or self._start_engine(limits)
            self._engine.run(job.run.work, job.run.request, emit, job.stop, lambda: job.keeps_reading)
        except (AppError, Cancelled) as error:
            failure = Failure.of(error)
        except OSError as error:
            _end_if_crashed(error)
            failure = Failure.of(AppError(explain(error)))
        except MemoryError:
            failure = Failure.of(OutOfMemory("The engine ran out of memory."))
        except Exception:
            failure = Failure.of(Bug(traceback.format_exc()))
        with self._changed:
            del self._unfinished[job.run.job]
        self._report(Ended(job.run.job, failure, self._engine.cached_bytes if self._engine else 0))

    def _run_previews(self, limits: Limits) -> None:
        """They need no context, so they are answered between the steps of a long job."""
        with self._changed:
            previews = [task for task in self._waiting if isinstance(task, _Job) and task.run.work is Work.PREVIEW]
            self._waiting = [task for task in self._waiting if task not in previews]
        for job in previews:
            self._run(job, limits)


def main() -> None:
    gc.disable()
    end_with_parent()
    commands, helper = take_standard_input(), Helper(Path(sys.argv[1]), take_standard_output())
    threading.excepthook = lambda _failure: os._exit(1)
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=helper.serve, name="engine", daemon=True).start()
    threading.stack_size(0)
    with suppress(OSError):
        helper.listen(commands)
    # The engine may be inside a call that cannot be interrupted.
    os._exit(0)


if __name__ == "__main__":
    main()
