"""Chats' computed contexts, in memory and on disk. Only a cache: any trouble here just means computing again."""

import contextlib
import hashlib
import mmap
import os
import shutil
import threading
import time
import zlib
from collections import OrderedDict
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

import msgspec

from desktopchat.core.settings import Preferences

_PIECE_BYTES = 8 << 20
_STALE_SECONDS = 120
_DISK_RESERVE = 500_000_000


class Checkpoint(NamedTuple):
    """The part of a model's memory that cannot be rewound, as it was after `length` tokens."""

    length: int
    state: mmap.mmap


@dataclass(frozen=True)
class Snapshot:
    tokens: tuple[int, ...]
    state: mmap.mmap
    checkpoints: tuple[Checkpoint, ...]

    @property
    def states(self) -> list[mmap.mmap]:
        return [self.state, *(checkpoint.state for checkpoint in self.checkpoints)]

    @property
    def size(self) -> int:
        return sum(map(len, self.states))


class _Index(NamedTuple):
    name: str
    tokens: tuple[int, ...]
    checkpoint_lengths: tuple[int, ...]
    state_sizes: tuple[int, ...]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class ContextCache:
    """Safe to use from any thread. Files are written in the background."""

    def __init__(self, folder: Path, preferences: Preferences) -> None:
        self._folder = folder
        self._changed = threading.Condition()
        self._memory: OrderedDict[str, Snapshot] = OrderedDict()
        self._unwritten: dict[str, Snapshot] = {}
        self._forgotten: set[str] = set()
        self._writing = False
        self._memory_budget = preferences.context_memory_mb * 1_000_000
        self._disk_budget = preferences.context_disk_mb * 1_000_000

    def set_budgets(self, preferences: Preferences) -> None:
        with self._changed:
            self._memory_budget = preferences.context_memory_mb * 1_000_000
            self._disk_budget = preferences.context_disk_mb * 1_000_000
            self._trim_memory()
        self._trim_disk(0)

    def usage(self) -> tuple[int, int]:
        """Bytes in memory and on disk."""
        with self._changed:
            memory = sum(snapshot.size for snapshot in self._memory.values())
        return memory, sum(size for _, size, _ in self._files())

    def accepts(self, chat_id: str, size: int) -> bool:
        return chat_id not in self._forgotten and size <= max(self._memory_budget, self._disk_budget)

    def put(self, chat_id: str, key: str, snapshot: Snapshot) -> None:
        name = f"{_digest(chat_id)}-{_digest(key)}"
        with self._changed:
            if chat_id in self._forgotten:
                return
            self._memory.pop(name, None)
            if snapshot.size <= self._memory_budget:
                self._memory[name] = snapshot
                self._trim_memory()
            if snapshot.size <= self._disk_budget:
                self._unwritten[name] = snapshot
                if not self._writing:
                    self._writing = True
                    threading.Thread(target=self._write_all, name="context writer", daemon=True).start()

    def get(self, chat_id: str, key: str) -> Snapshot | None:
        name = f"{_digest(chat_id)}-{_digest(key)}"
        path = self._folder / name
        with contextlib.suppress(OSError):
            os.utime(path)
        with self._changed:
            if name in self._memory:
                self._memory.move_to_end(name)
            if snapshot := self._memory.get(name) or self._unwritten.get(name):
                return snapshot
        try:
            with path.open("rb") as file:
                return _read(file, name, os.fstat(file.fileno()).st_size)
        except (OSError, ValueError):
            _remove(path)
            return None

    def forget(self, chat_ids: list[str]) -> None:
        """Deletes these chats' contexts, and keeps no more of them until `allow`."""
        with self._changed:
            self._forgotten.update(chat_ids)
        self.clear(tuple(map(_digest, chat_ids)))

    def allow(self, chat_ids: list[str]) -> None:
        with self._changed:
            self._forgotten.difference_update(chat_ids)

    def clear(self, prefixes: tuple[str, ...] = ("",)) -> None:
        with self._changed:
            for held in (self._memory, self._unwritten):
                for name in [name for name in held if name.startswith(prefixes)]:
                    del held[name]
        for _, _, path in self._files():
            if path.name.startswith(prefixes):
                _remove(path)

    def close(self, seconds: float) -> None:
        """Waits at most `seconds` for the writer, then has it give up."""
        with self._changed:
            self._changed.wait_for(lambda: not self._writing, seconds)
            self._unwritten.clear()
            self._changed.wait_for(lambda: not self._writing, 0.1)

    def _trim_memory(self) -> None:
        while sum(snapshot.size for snapshot in self._memory.values()) > self._memory_budget:
            self._memory.popitem(last=False)

    def _files(self) -> list[tuple[float, int, Path]]:
        files = []
        for path in self._folder.glob("*"):
            with contextlib.suppress(OSError):
                files.append(((status := path.stat()).st_mtime, status.st_size, path))
        return sorted(files)

    def _trim_disk(self, room: int) -> None:
        files = self._files()
        total = room + sum(size for _, size, _ in files)
        for used, size, path in files:
            if total > self._disk_budget or (path.suffix and time.time() - used > _STALE_SECONDS):
                _remove(path)
                total -= size

    def _write_all(self) -> None:
        while True:
            with self._changed:
                if not self._unwritten:
                    self._writing = False
                    self._changed.notify_all()
                    return
                name, snapshot = next(iter(self._unwritten.items()))
            temporary = self._folder / f"{name}.{os.getpid()}"
            with contextlib.suppress(OSError):
                self._write(name, snapshot, temporary)
            _remove(temporary)
            with self._changed:
                if self._unwritten.get(name) is snapshot:
                    del self._unwritten[name]

    def _write(self, name: str, snapshot: Snapshot, temporary: Path) -> None:
        lengths = tuple(checkpoint.length for checkpoint in snapshot.checkpoints)
        index = msgspec.msgpack.encode(_Index(name, snapshot.tokens, lengths, tuple(map(len, snapshot.states))))
        path = self._folder / name
        replaced = sum(size for _, size, other in self._files() if other == path)
        self._trim_disk(snapshot.size + len(index) - replaced)
        # The chats need the disk more than their cache does.
        if shutil.disk_usage(self._folder).free < snapshot.size + _DISK_RESERVE:
            return
        checksum = zlib.crc32(index)
        with open(temporary, "wb", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
            file.write(len(index).to_bytes(4, "little") + index)
            for state in snapshot.states:
                for start in range(0, len(state), _PIECE_BYTES):
                    if self._unwritten.get(name) is not snapshot:
                        return
                    piece = memoryview(state)[start : start + _PIECE_BYTES]
                    checksum = zlib.crc32(piece, checksum)
                    file.write(piece)
            file.write(checksum.to_bytes(4, "little"))
        with self._changed:
            if self._unwritten.get(name) is snapshot:
                temporary.replace(path)


def _read(file: BufferedReader, name: str, file_size: int) -> Snapshot:
    data = file.read(min(int.from_bytes(file.read(4), "little"), file_size))
    index = msgspec.msgpack.decode(data, type=_Index)
    if index.name != name or sum(map(abs, index.state_sizes)) != file_size - len(data) - 8:
        raise ValueError("The file is not this context.")
    checksum = zlib.crc32(data)
    states = [mmap.mmap(-1, abs(size)) for size in index.state_sizes]
    for state in states:
        file.readinto(state)
        checksum = zlib.crc32(state, checksum)
    if file.read() != checksum.to_bytes(4, "little"):
        raise ValueError("The file is damaged.")
    return Snapshot(index.tokens, states[0], tuple(map(Checkpoint, index.checkpoint_lengths, states[1:])))


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
