"""Our own programs, as processes that a test can watch and end."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "Gave up waiting."
        time.sleep(0.01)
    return result


def helpers_of(pid=None, module="desktopchat.engine.helper"):
    found = []
    # On Windows a virtual environment's Python only launches the real one, which is then their parent.
    for child in psutil.Process(pid or os.getpid()).children(recursive=pid is not None):
        with suppress(psutil.Error, OSError):
            found += [child] * (module in child.cmdline())
    return found


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def running(*arguments, **streams):
    """The command line, in the background. It is killed if it outlasts the block."""
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE} | streams
    command = [sys.executable, "-m", "desktopchat", *map(str, arguments)]
    with subprocess.Popen(command, encoding="utf-8", **streams) as process:
        try:
            yield process
        finally:
            process.kill()
