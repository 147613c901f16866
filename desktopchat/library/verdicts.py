"""Tries each new model file in a child process, and remembers the verdict."""

import contextlib
import hashlib
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from desktopchat import __version__
from desktopchat.core.children import start_child
from desktopchat.core.errors import AppError, ModelError
from desktopchat.core.machine import Footprint
from desktopchat.core.stopping import StopFlag
from desktopchat.library.model_file import ModelFile

_SECONDS = 90
_MEMORY_BYTES = 4_000_000_000


@dataclass(frozen=True)
class Verdict:
    problem: str = ""
    footprint: Footprint | None = None


class Verdicts:
    def __init__(self, cache: Path) -> None:
        self._folder = cache / "verdicts"

    def known(self, file: ModelFile) -> Verdict | None:
        try:
            return msgspec.json.decode(self._path(file).read_bytes(), type=Verdict)
        except (OSError, msgspec.DecodeError):
            return None

    def require_safe(self, file: ModelFile, stop: StopFlag) -> Verdict:
        if (verdict := self.known(file)) is None:
            verdict = _trial(file, stop)
            with contextlib.suppress(OSError):
                self._folder.mkdir(exist_ok=True)
                self._path(file).write_bytes(msgspec.json.encode(verdict))
        if verdict.problem:
            raise ModelError(verdict.problem)
        return verdict

    def _path(self, file: ModelFile) -> Path:
        return self._folder / hashlib.sha256(ascii((__version__, file.identity)).encode()).hexdigest()[:32]


def _trial(file: ModelFile, stop: StopFlag) -> Verdict:
    """Raises, so that nothing is remembered, where the outcome may be this machine's fault."""
    name = Path(file.path).name
    deadline = time.monotonic() + _SECONDS
    with start_child("desktopchat.engine.trial_child", file.path) as child:
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(0.02)
                    break
                stop.check()
                if time.monotonic() > deadline:
                    raise ModelError(f"{name} did not load within {_SECONDS} seconds, so it is probably damaged.")
                if _resident_bytes(child.pid) > _MEMORY_BYTES:
                    return Verdict(f"{name} is damaged: its header asks for an impossible amount of memory.")
        finally:
            child.kill()
        lines = child.communicate()[0].splitlines()
    if b"ready" not in lines or child.returncode in (-9, -15):
        raise AppError(f"The engine could not be started to try {name} (exit code {child.returncode}).")
    if lines[-1].startswith(b"{"):
        return msgspec.json.decode(lines[-1], type=Verdict)
    return Verdict(f"{name} is damaged: it crashes the engine.")


def _resident_bytes(pid: int) -> int:
    import psutil

    try:
        process = psutil.Process(pid)
        # On Windows, a virtual environment's python is a launcher with the real one as its child.
        return sum(int(each.memory_info().rss) for each in (process, *(process.children() if psutil.WINDOWS else ())))
    except psutil.Error:
        return 0
