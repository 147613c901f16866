"""Remembers what opening a model file has shown: the memory that it needs, or a fault of its own."""

import contextlib
import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec

from desktopchat import __version__
from desktopchat.core.machine import SHORT_STEP, Footprint
from desktopchat.library.model_file import ModelFile


@dataclass(frozen=True)
class Verdict:
    # Only shown in the library: a file that is asked for is always tried again.
    fault: str = ""
    footprint: Footprint | None = None


class Verdicts:
    def __init__(self, cache: Path) -> None:
        self._folder = cache / "verdicts"

    def known(self, file: ModelFile) -> Verdict:
        try:
            return msgspec.json.decode(self._path(file).read_bytes(), type=Verdict)
        except (OSError, msgspec.DecodeError):
            return Verdict()

    def remember(self, file: ModelFile, verdict: Verdict) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            self._path(file).write_bytes(msgspec.json.encode(verdict))

    def _path(self, file: ModelFile) -> Path:
        return self._folder / hashlib.sha256(ascii((__version__, SHORT_STEP, file.identity)).encode()).hexdigest()[:32]
