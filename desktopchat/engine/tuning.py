"""What has been learnt about one model's speed on this machine."""

import contextlib
import hashlib
from pathlib import Path

import msgspec
from msgspec import Struct, field

from desktopchat.core.files import replacing


class AttentionCosts(Struct, frozen=True):
    """One thread's seconds for a token, for each byte of the KV cache behind it."""

    writing: float
    reading: float


class Tuning(Struct):
    with_flash: AttentionCosts | None = None
    without_flash: AttentionCosts | None = None
    # The fastest while nothing else was running. 0 until that has been tried.
    writing_threads: int = 0
    reading_threads: int = 0
    # The costs of speculation by name, in plain steps.
    step_costs: dict[str, float] = field(default_factory=dict)


class TuningFile:
    def __init__(self, cache: Path, *circumstances: object) -> None:
        self._path = cache / "tuning" / hashlib.sha256(ascii(circumstances).encode()).hexdigest()[:32]
        try:
            self.tuning = msgspec.json.decode(self._path.read_bytes(), type=Tuning)
        except (OSError, msgspec.DecodeError):
            self.tuning = Tuning()
        self._saved = msgspec.json.encode(self.tuning)

    def save(self) -> None:
        if (data := msgspec.json.encode(self.tuning)) != self._saved:
            self._saved = data
            with contextlib.suppress(OSError):
                self._path.parent.mkdir(exist_ok=True)
                with replacing(self._path) as temporary:
                    temporary.write_bytes(data)
