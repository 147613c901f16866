"""The bytes in which llama.cpp saves a KV cache: a cell for each token, with its keys and values for each layer."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
_COUNTS = struct.Struct("=II")
_SHAPE = struct.Struct("=IIII")
_ROWS = struct.Struct("=iQ")
_COLUMNS = struct.Struct("=iII")
# Only f16 values are ever transposed, and a row of any type is a whole number of these.
_UNIT = np.dtype(np.uint16)
# Models with several positions for each token keep three more numbers in a cell.
_EXTRA_WORDS = (0, 3)


class Layout(NamedTuple):
    extra_words: int
    # Without flash attention, the engine keeps values in columns.
    is_transposed: bool


class _Tensor(NamedTuple):
    type: int
    # One for each cell.
    rows: NDArray[np.uint16]


@dataclass(frozen=True)
class Cells:
    """Views of saved bytes."""

    layout: Layout
    rotations: tuple[int, int]
    positions: NDArray[np.int32]
    extras: NDArray[np.int32]
    keys: list[_Tensor]
    values: list[_Tensor]

    def between(self, start: int, end: int) -> Self:
        """In order of position, which a sliding window does not keep."""
        order = np.argsort(self.positions, kind="stable")
        order = order[slice(*np.searchsorted(self.positions[order], [start, end]))]
        # A slice copies nothing.
        chosen = slice(order[0], order[-1] + 1) if len(order) and (np.diff(order) == 1).all() else order
        keys, values = ([_Tensor(kind, rows[chosen]) for kind, rows in each] for each in (self.keys, self.values))
        return replace(self, positions=self.positions[chosen], extras=self.extras[chosen], keys=keys, values=values)


def layout_of(data: Bytes) -> Layout | None:
    """None if this is anything but one ordinary cache."""
    for extra_words in _EXTRA_WORDS:
        try:
            return parse(data, extra_words).layout
        except ValueError:
            continue
    return None


def parse(data: Bytes, extra_words: int) -> Cells:
    cursor = _Cursor(data)
    streams, count = cursor.take_fields(_COUNTS)
    # A cell has its position, a count of its sequences, its extras, and those sequences.
    _, sequences = _Cursor(data[_COUNTS.size :]).take_fields(_COUNTS)
    if streams != 1 or not count or sequences > 1:
        raise ValueError("These are not the cells of one sequence.")
    described = cursor.take(count * 4 * (2 + extra_words + sequences)).view(np.int32).reshape(count, -1)
    is_transposed, layers, *rotations = cursor.take_fields(_SHAPE)
    keys = [cursor.take_tensor(count, False) for _ in range(layers)]
    # Latent attention keeps no values.
    values = [cursor.take_tensor(count, bool(is_transposed)) for _ in range(layers if cursor.left else 0)]
    if cursor.left or not layers or is_transposed > 1:
        raise ValueError("These are not the cells of one cache.")
    layout, extras = Layout(extra_words, bool(is_transposed)), described[:, 2 : 2 + extra_words]
    return Cells(layout, (rotations[0], rotations[1]), described[:, 0], extras, keys, values)


def join(parts: Sequence[Cells], layout: Layout, before: bytes, after: bytes) -> Bytes:
    """All the parts as one cache, laid out as an engine wants it whichever way they were saved."""
    first, count = parts[0], sum(len(part.positions) for part in parts)
    described = np.zeros((count, 3 + layout.extra_words), np.int32)
    described[:, 0], described[:, 1] = np.concatenate([part.positions for part in parts]), 1
    described[:, 2:-1] = np.concatenate([part.extras for part in parts])
    shape = _SHAPE.pack(layout.is_transposed, len(first.keys), *first.rotations)
    head = before + _COUNTS.pack(1, count) + described.tobytes() + shape
    tensor_bytes = sum(_ROWS.size + count * rows.shape[1] * _UNIT.itemsize for _, rows in first.keys + first.values)
    data = np.empty(len(head) + tensor_bytes + len(after), np.uint8)
    cursor = _Cursor(data)
    cursor.put(head)
    for layer in zip(*(part.keys for part in parts), strict=True):
        cursor.put_tensor(layer, count, False)
    for layer in zip(*(part.values for part in parts), strict=True):
        cursor.put_tensor(layer, count, layout.is_transposed)
    cursor.put(after)
    return data


class _Cursor:
    def __init__(self, data: Bytes) -> None:
        self._data = data
        self._offset = 0

    @property
    def left(self) -> int:
        return len(self._data) - self._offset

    def take(self, size: int) -> Bytes:
        if size > self.left:
            raise ValueError("The cells are cut short.")
        self._offset += size
        return self._data[self._offset - size : self._offset]

    def take_fields(self, fields: struct.Struct) -> tuple[int, ...]:
        return fields.unpack(self.take(fields.size).data)

    def take_tensor(self, count: int, is_transposed: bool) -> _Tensor:
        if not is_transposed:
            kind, row_bytes = self.take_fields(_ROWS)
            return _Tensor(kind, self.take(count * row_bytes).view(_UNIT).reshape(count, -1))
        kind, value_bytes, width = self.take_fields(_COLUMNS)
        return _Tensor(kind, self.take(count * width * value_bytes).view(_UNIT).reshape(width, count).T)

    def put(self, data: bytes) -> None:
        self.take(len(data))[:] = np.frombuffer(data, np.uint8)

    def put_tensor(self, parts: Sequence[_Tensor], count: int, is_transposed: bool) -> None:
        kind, width = parts[0].type, parts[0].rows.shape[1]
        row_bytes = width * _UNIT.itemsize
        self.put(_COLUMNS.pack(kind, _UNIT.itemsize, width) if is_transposed else _ROWS.pack(kind, row_bytes))
        room = self.take(count * row_bytes).view(_UNIT)
        rows = room.reshape(width, count).T if is_transposed else room.reshape(count, width)
        np.concatenate([part.rows for part in parts], out=rows)
