"""Notices when the last process died inside the engine."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def _name(pid: int) -> str:
    """Empty if there is no such process. The start time tells it from a later one with the same number."""
    import psutil

    with contextlib.suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return f"{pid}-{int(process.create_time())}"
    return ""


@contextlib.contextmanager
def running(folder: Path, model: str) -> Iterator[None]:
    """Leaves a note on disk for as long as the engine works with `model`."""
    note = folder / _name(os.getpid())
    with contextlib.suppress(OSError):
        note.write_bytes(os.fsencode(model))
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


def dismiss_own(folder: Path) -> None:
    """For a process that exits on purpose while the engine is still busy."""
    (folder / _name(os.getpid())).unlink(missing_ok=True)


def crashed_models(folder: Path) -> dict[str, list[Path]]:
    """Models that were running when a process died, with the notes that say so."""
    crashed: dict[str, list[Path]] = {}
    for note in folder.glob("*-*"):
        with contextlib.suppress(OSError, ValueError):
            if _name(int(note.name.partition("-")[0])) != note.name:
                crashed.setdefault(os.fsdecode(note.read_bytes()), []).append(note)
    return crashed
