"""Chats' computed contexts, in memory and on disk. Only a cache: any trouble here just means computing again."""

import contextlib
import mmap
import os
import shutil
import threading
import zlib
from collections import OrderedDict
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

import msgspec

from desktopchat.core.pipe import Limits
from desktopchat.store.context_folders import ContextFolders, digest

_PIECE_BYTES = 8 << 20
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


class ContextCache:
    """Files are written in the background. A context is named by its request's key and its model's fingerprint."""

    def __init__(self, folders: ContextFolders, limits: Limits) -> None:
        self._folders = folders
        self._limits = limits
        self._changed = threading.Condition()
        self._memory: OrderedDict[str, Snapshot] = OrderedDict()
        self._unwritten: dict[str, Snapshot] = {}
        self._writing = False

    @property
    def memory_bytes(self) -> int:
        return sum(snapshot.size for snapshot in self._memory.values())

    def set_limits(self, limits: Limits) -> None:
        """Also lets go of the contexts whose folders have gone."""
        self._limits = limits
        for name in [name for name in self._memory if not self._folders.exists(name.partition("/")[0])]:
            del self._memory[name]
        self._trim_memory()

    def accepts(self, key: str, size: int) -> bool:
        limits = self._limits
        return self._folders.exists(key) and size <= max(limits.context_memory_bytes, limits.context_disk_bytes)

    def put(self, key: str, fingerprint: str, snapshot: Snapshot) -> None:
        name = f"{key}/{digest(fingerprint)}"
        self._memory.pop(name, None)
        if snapshot.size <= self._limits.context_memory_bytes:
            self._memory[name] = snapshot
            self._trim_memory()
        if snapshot.size <= self._limits.context_disk_bytes:
            with self._changed:
                self._unwritten[name] = snapshot
                if not self._writing:
                    self._writing = True
                    threading.Thread(target=self._write_all, name="context writer", daemon=True).start()

    def get(self, key: str, fingerprint: str) -> Snapshot | None:
        name = f"{key}/{digest(fingerprint)}"
        path = self._folders.root / name
        with contextlib.suppress(OSError):
            os.utime(path)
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

    def wait_until_written(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._writing)

    def _trim_memory(self) -> None:
        while self.memory_bytes > self._limits.context_memory_bytes:
            self._memory.popitem(last=False)

    def _write_all(self) -> None:
        while True:
            with self._changed:
                if not self._unwritten:
                    self._writing = False
                    self._changed.notify_all()
                    return
                name, snapshot = next(iter(self._unwritten.items()))
            temporary = self._folders.root / f"{name}.{os.getpid()}"
            with contextlib.suppress(OSError):
                self._write(name, snapshot, temporary)
            _remove(temporary)
            with self._changed:
                if self._unwritten.get(name) is snapshot:
                    del self._unwritten[name]

    def _write(self, name: str, snapshot: Snapshot, temporary: Path) -> None:
        lengths = tuple(checkpoint.length for checkpoint in snapshot.checkpoints)
        index = msgspec.msgpack.encode(_Index(name, snapshot.tokens, lengths, tuple(map(len, snapshot.states))))
        path = self._folders.root / name
        replaced = path.stat().st_size if path.exists() else 0
        self._folders.trim(self._limits.context_disk_bytes - snapshot.size - len(index) + replaced)
        # The chats need the disk more than their cache does.
        if shutil.disk_usage(path.parent).free < snapshot.size + _DISK_RESERVE:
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
