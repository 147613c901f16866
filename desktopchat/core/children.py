"""Helper processes, for work that may hang or abort."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from desktopchat.core.polling import polling

CHILD_FLAG = "--child"
# The statuses with which Windows ends a process.
WINDOWS_ABORT, WINDOWS_ACCESS_VIOLATION = 3, 0xC0000005
_SET_PARENT_DEATH_SIGNAL = 1
_ENGINE_DEFAULTS = {
    # On Linux, huge pages make a context six times quicker to allocate, and a small model a tenth faster.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    # NumPy's own threads would only get in the model's way.
    "OPENBLAS_NUM_THREADS": "1",
}
_waiting_engines: dict[Path, subprocess.Popen[bytes]] = {}


def child_command(module: str) -> list[str]:
    if getattr(sys, "frozen", False):
        # On Windows, the program that has a console, and so standard streams.
        return [str(Path(sys.executable).with_stem("desktopchat")), CHILD_FLAG, module]
    # -P keeps the current directory, which may hold anything, off the import path.
    return [sys.executable, "-P", "-m", module]


def start_child(
    module: str, *arguments: str, defaults: Mapping[str, str] | None = None, runs_programs: bool = False
) -> subprocess.Popen[bytes]:
    """Runs one of our modules with pipes on its standard input and output. The environment wins over `defaults`."""
    # A frozen child then sets up its own library path.
    command, environment = child_command(module), {"PYINSTALLER_RESET_ENVIRONMENT": "1"}
    if sys.platform == "win32" and sys.prefix != sys.base_prefix:
        # There a virtual environment's Python only launches the real one, which is the one to watch and to end.
        command[0], environment = sys._base_executable, {"__PYVENV_LAUNCHER__": sys.executable}
    child = subprocess.Popen(
        [*command, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**(defaults or {}), **os.environ, **environment},
        # On Windows even a hidden console is a second process, which only others' programs may need.
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW" if runs_programs else "DETACHED_PROCESS", 0),
        # Ctrl+C in a terminal is for the parent to handle.
        start_new_session=True,
    )
    if sys.platform == "win32":
        from desktopchat.core.windows_job import adopt

        adopt(child.pid)
    return child


def start_engine(cache: Path) -> subprocess.Popen[bytes]:
    return _waiting_engines.pop(cache, None) or start_child(
        "desktopchat.engine.helper", str(cache), defaults=_ENGINE_DEFAULTS
    )


def start_engine_early(cache: Path) -> None:
    """From the main thread, so that the first helper starts up while the app does. `start_engine` reports a failure."""
    with suppress(OSError):
        _waiting_engines[cache] = start_engine(cache)


def end_with_parent() -> None:
    """A child ends when its input does. On Linux, this ends even one that is frozen, with the thread that began it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))


def end_with(stream: IO[bytes]) -> None:
    with suppress(OSError):
        stream.read(1)
    os._exit(0)


def limit_memory(most_bytes: int) -> None:
    """For a child to call. Only Linux enforces it, so its parent calls `ending_past` too."""
    if sys.platform == "linux":
        import resource

        if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[1] < most_bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))


@contextmanager
def ending_past(most_bytes: int, child: subprocess.Popen[bytes]) -> Iterator[threading.Event]:
    """Kills a child that takes more memory than this meanwhile, and then sets the event."""
    has_passed = threading.Event()

    def check() -> None:
        import psutil

        with suppress(psutil.Error, OSError):
            if psutil.Process(child.pid).memory_info().rss > most_bytes:
                has_passed.set()
                child.kill()

    with polling(check):
        yield has_passed


def take_standard_input() -> IO[bytes]:
    """For a thread to wait on. On Windows a library that loads looks at standard input, and would wait with it."""
    own = os.fdopen(os.dup(0), "rb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return own


def take_standard_output() -> IO[bytes]:
    """For a child's own messages. Whatever a library prints then goes to standard error, and not among them."""
    own = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return own


def process_name(pid: int) -> str:
    """Empty if there is no such process. The start time tells it from a later one with the same number."""
    import psutil

    try:
        process = psutil.Process(pid)
        return "" if process.status() == psutil.STATUS_ZOMBIE else f"{pid}-{int(process.create_time())}"
    except (psutil.Error, OverflowError):
        return ""


def is_running(name: str) -> bool:
    pid = name.partition("-")[0]
    return pid.isdecimal() and process_name(int(pid)) == name


def end_process_tree(name: str) -> None:
    """A process that began a session of its own, with all that it has started. `name` is from `process_name`."""
    import psutil

    if not name:
        return
    pid = int(name.partition("-")[0])
    if (now := process_name(pid)) == name:
        with suppress(psutil.Error):
            for process in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
                with suppress(psutil.Error):
                    process.kill()
    if sys.platform != "win32" and now in (name, ""):
        # Its group outlives it, and no other process gets that number meanwhile.
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
