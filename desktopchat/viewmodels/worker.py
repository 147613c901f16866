"""The one thread that owns the engine. Jobs go in; their events come back on the UI thread."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Qt, Signal

from desktopchat.core.errors import AppError, Cancelled
from desktopchat.core.events import Event, Reading, Request, Wrote
from desktopchat.core.stopping import StopFlag
from desktopchat.paths import Folders
from desktopchat.store.contexts import ContextCache
from desktopchat.viewmodels.tasks import as_app_error

if TYPE_CHECKING:
    from desktopchat.engine.engine import Engine

_IDLE_SECONDS_BEFORE_SAVING = 3
_SECONDS_TO_QUIT = 0.8
# The engine's tokenizers and grammars recurse, and macOS gives a thread half a megabyte.
_STACK_BYTES = 64 << 20


class Work(Enum):
    REPLY = auto()
    PREVIEW = auto()
    READ_AHEAD = auto()
    SURVEY = auto()
    UNLOAD = auto()


@dataclass(eq=False)
class Job:
    work: Work
    request: Request | None = None
    on_event: Callable[[Event], None] = lambda _event: None
    on_end: Callable[[AppError | None], None] = lambda _error: None
    # A job replaces the waiting one in its slot: only the latest wish matters.
    slot: str = ""
    speculate: bool = True
    stop: StopFlag = field(default_factory=StopFlag)

    @property
    def placement(self) -> object:
        return self.request and (self.request.chat.model, self.request.hardware)


@dataclass(frozen=True)
class Ended:
    error: AppError | None


class EngineWorker(QObject):
    # Every job's events and its end, for whoever follows the state of the engine.
    happened = Signal(object, object)
    _emitted = Signal(object, object)

    def __init__(self, folders: Folders, contexts: ContextCache, parent: QObject) -> None:
        super().__init__(parent)
        self._folders = folders
        self._contexts = contexts
        self._changed = threading.Condition()
        self._waiting: list[Job] = []
        self._running: Job | None = None
        self._is_reading = False
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="engine", daemon=True)
        self._emitted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    @property
    def is_idle(self) -> bool:
        with self._changed:
            return not self._waiting and self._running is None

    def submit(self, job: Job) -> Job:
        with self._changed:
            self._waiting = [other for other in self._waiting if not job.slot or other.slot != job.slot] + [job]
            self._waiting.sort(key=lambda waiting: waiting.work is Work.READ_AHEAD)
            if (
                (running := self._running)
                and running.work in (Work.READ_AHEAD, Work.PREVIEW)
                and _undoes(job, running, self._is_reading)
            ):
                running.stop.set()
            self._changed.notify()
        if self._thread.ident is None:
            previous = threading.stack_size(_STACK_BYTES)
            self._thread.start()
            threading.stack_size(previous)
        return job

    def stop_reading_ahead(self) -> None:
        with self._changed:
            for job in filter(None, [self._running, *self._waiting]):
                if job.slot == "ahead":
                    job.stop.set()

    def close(self) -> bool:
        """Gives the engine under a second to save its context. False if it is still busy after that."""
        deadline = time.monotonic() + _SECONDS_TO_QUIT
        with self._changed:
            self._closing = True
            if self._running:
                self._running.stop.set()
            self._changed.notify()
        if self._thread.is_alive():
            self._thread.join(_SECONDS_TO_QUIT)
        self._contexts.close(max(deadline - time.monotonic(), 0))
        return not self._thread.is_alive()

    def _deliver(self, job: Job, event: Event | Ended) -> None:
        if self._closing:
            return
        self.happened.emit(job, event)
        if isinstance(event, Ended):
            job.on_end(event.error)
        else:
            job.on_event(event)

    def _serve(self) -> None:
        engine: Engine | None = None
        while job := self._next_job(engine):
            try:
                engine = engine or self._start_engine()
            except (ImportError, OSError, RuntimeError) as error:
                self._emitted.emit(job, Ended(AppError(f"The engine cannot be started: {error}")))
            else:
                self._run(engine, job)
        if engine:
            engine.close()

    def _start_engine(self) -> "Engine":
        # Imported here: loading the engine's libraries would hold up the window.
        from desktopchat.engine.engine import Engine

        return Engine(self._folders, self._contexts)

    def _next_job(self, engine: "Engine | None") -> Job | None:
        def has_work() -> bool:
            return self._closing or bool(self._waiting)

        with self._changed:
            self._running, self._is_reading = None, False
            is_idle = not self._changed.wait_for(has_work, _IDLE_SECONDS_BEFORE_SAVING)
        if engine and is_idle:
            engine.save_if_worthwhile()
        with self._changed:
            self._changed.wait_for(has_work)
            self._running = None if self._closing else self._waiting.pop(0)
            return self._running

    def _run(self, engine: "Engine", job: Job) -> None:
        def emit(event: Event) -> None:
            if not self._closing:
                self._emitted.emit(job, event)
            if isinstance(event, Reading | Wrote):
                self._run_quick_jobs(engine)

        def keep_reading() -> bool:
            self._is_reading = True
            self._run_quick_jobs(engine)
            return not self._waiting

        error = None
        try:
            job.stop.check()
            if job.request is None:
                (engine.survey if job.work is Work.SURVEY else engine.unload)(emit)
            elif job.work is Work.REPLY:
                engine.reply(job.request, emit, job.stop, job.speculate)
            elif job.work is Work.PREVIEW:
                engine.preview(job.request, emit, job.stop)
            else:
                engine.read_ahead(job.request, emit, job.stop, keep_reading)
        except Cancelled:
            pass
        except Exception as failure:
            error = as_app_error(failure)
        if not self._closing:
            self._emitted.emit(job, Ended(error))

    def _run_quick_jobs(self, engine: "Engine") -> None:
        """Previews need no context, so they are answered between the steps of a long job."""
        for job in list(self._waiting):
            if job.work is Work.SURVEY or (job.work is Work.PREVIEW and job.request and engine.has_loaded(job.request)):
                with self._changed:
                    if job not in self._waiting:
                        continue
                    self._waiting.remove(job)
                self._run(engine, job)


def _undoes(job: Job, running: Job, is_reading: bool) -> bool:
    """Whether what `running` is doing is of no use to `job`. A load that both need is never cut short."""
    if job.request is None or running.request is None:
        return job.work is Work.UNLOAD
    other_chat = job.request.chat.id != running.request.chat.id
    return job.placement != running.placement or (is_reading and other_chat and job.work is not Work.PREVIEW)
