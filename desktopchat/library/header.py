"""Reads a GGUF header with every length checked, so that no file can crash us or make us allocate much."""

import math
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from desktopchat.core.errors import ModelError

_SCALARS = {
    code: struct.Struct(f"<{letter}")
    for code, letter in {
        0: "B",
        1: "b",
        2: "H",
        3: "h",
        4: "I",
        5: "i",
        6: "f",
        7: "?",
        10: "Q",
        11: "q",
        12: "d",
    }.items()
}
_UINT32, _STRING, _ARRAY, _UINT64 = 4, 8, 9, 10
_MAX_ENTRIES = 100_000
_MAX_ARRAY_LENGTH = 20_000_000
_MAX_STRING_BYTES = 64 << 20
_MAX_DIMENSIONS = 4
# Values per block and bytes per block, by ggml type.
_BLOCKS = {
    0: (1, 4), 1: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34), 9: (32, 36),
    10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210), 15: (256, 292),
    16: (256, 66), 17: (256, 74), 18: (256, 98), 19: (256, 50), 20: (32, 18), 21: (256, 110), 22: (256, 82),
    23: (256, 136), 24: (1, 1), 25: (1, 2), 26: (1, 4), 27: (1, 8), 28: (1, 8), 29: (256, 56), 30: (1, 2),
    34: (256, 54), 35: (256, 66), 39: (32, 17), 40: (64, 36), 41: (128, 18), 42: (64, 18), 43: (1, 1),
}  # fmt: skip


class Array(NamedTuple):
    """An array that was skipped."""

    length: int


@dataclass(frozen=True)
class Header:
    values: dict[str, Any]
    tensor_bytes: dict[str, int]
    parameters: int

    def text(self, key: str) -> str:
        return value if isinstance(value := self.values.get(key), str) else ""

    def integer(self, key: str) -> int:
        return value if isinstance(value := self.values.get(key), int) else 0


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ModelError(f"{path.name} is not a GGUF file.", "not-gguf")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Reader(data, path.name).header()


class _Reader:
    def __init__(self, data: mmap.mmap, name: str) -> None:
        self._data = data
        self._name = name
        self._offset = 4

    def header(self) -> Header:
        if (version := self._scalar(_UINT32)) not in (2, 3):
            raise self._damaged(f"GGUF version {version} is not supported")
        tensors, entries = self._count(_MAX_ENTRIES), self._count(_MAX_ENTRIES)
        values = {self._string(): self._value(self._scalar(_UINT32)) for _ in range(entries)}
        sizes, parameters, end = {}, 0, 0
        for _ in range(tensors):
            name = self._string()
            if (dimensions := self._scalar(_UINT32)) > _MAX_DIMENSIONS:
                raise self._damaged(f"a tensor has {dimensions} dimensions")
            count = math.prod(self._scalar(_UINT64) for _ in range(dimensions))
            if (tensor_type := self._scalar(_UINT32)) not in _BLOCKS:
                raise self._damaged(f"tensor type {tensor_type} is not supported")
            per_block, block_bytes = _BLOCKS[tensor_type]
            sizes[name] = count // per_block * block_bytes
            parameters += count
            end = max(end, self._scalar(_UINT64) + sizes[name])
        alignment = values.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment <= 0:
            raise self._damaged("its alignment is not valid")
        if tensors:
            self._skip(-self._offset % alignment + end)
        return Header(values, sizes, parameters)

    def _damaged(self, reason: str) -> ModelError:
        return ModelError(f"{self._name} is damaged: {reason}.")

    def _skip(self, count: int) -> int:
        start = self._offset
        self._offset += count
        if self._offset > len(self._data):
            raise ModelError(
                f"{self._name} is incomplete: it has {len(self._data):,} bytes of at least {self._offset:,}, "
                "so download it again.",
                "incomplete-file",
            )
        return start

    def _scalar(self, code: int) -> Any:
        return _SCALARS[code].unpack_from(self._data, self._skip(_SCALARS[code].size))[0]

    def _count(self, limit: int) -> int:
        count: int = self._scalar(_UINT64)
        if count > limit:
            raise self._damaged(f"its header gives an impossible length of {count:,}")
        return count

    def _string(self) -> str:
        start = self._skip(self._count(_MAX_STRING_BYTES))
        return self._data[start : self._offset].decode(errors="replace")

    def _value(self, code: int) -> object:
        if code == _STRING:
            return self._string()
        if code in _SCALARS:
            return self._scalar(code)
        if code == _ARRAY:
            code, length = self._scalar(_UINT32), self._count(_MAX_ARRAY_LENGTH)
            if code in _SCALARS:
                self._skip(length * _SCALARS[code].size)
                return Array(length)
            if code == _STRING:
                self._skip_strings(length)
                return Array(length)
        raise self._damaged(f"its header has a value of unknown type {code}")

    def _skip_strings(self, count: int) -> None:
        # Vocabularies make this the hot loop, so the checked calls only take over at the first bad length.
        unpack, data, offset, last = _SCALARS[_UINT64].unpack_from, self._data, self._offset, len(self._data) - 8
        while count and offset <= last and (length := unpack(data, offset)[0]) <= _MAX_STRING_BYTES:
            offset += 8 + length
            count -= 1
        self._skip(offset - self._offset)
        if count:
            self._string()
