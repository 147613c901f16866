"""Reads the records of an SQLite file page by page, as its file format defines them.

SQLite reaches a row only through the pages above it, and Python's build has no way round one that is damaged. This
needs no page but the row's own. Freed pages are zeroed, so nothing that was deleted comes back.
"""

import struct
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple

Value = None | int | float | str | bytes
_TABLE_LEAF, _INDEX_LEAF, _INDEX_INTERIOR = 13, 10, 2
_PAGE_SIZES = {2**power for power in range(9, 16)}
_USUAL_PAGE_SIZE = 4096
_FILE_HEADER, _LOG_HEADER, _FRAME_HEADER = 100, 32, 24
_FIXED_SIZES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)
_MOST_COLUMNS = 32


class Record(NamedTuple):
    # None in an index.
    row_id: int | None
    values: list[Value]


def read_records(path: Path) -> Iterator[Record]:
    with ExitStack() as stack:
        log = path.with_name(f"{path.name}-wal")
        files = (stack.enter_context(each.open("rb")) if each.is_file() else None for each in (path, log))
        pages = _Pages(*files)
        for number in range(1, pages.count + 1):
            yield from pages.records(number)


class _Pages:
    def __init__(self, file: IO[bytes] | None, log: IO[bytes] | None) -> None:
        header = file.read(_FILE_HEADER) if file else b""
        size = int.from_bytes(header[16:18])
        is_whole = header.startswith(b"SQLite format 3\0") and len(header) == _FILE_HEADER and size in _PAGE_SIZES
        self._size = size if is_whole else _USUAL_PAGE_SIZE
        self._usable = self._size - (header[20] if is_whole else 0)
        self._file, self._log = file, log
        self._in_log: dict[int, int] = {}
        self.count = -(-file.seek(0, 2) // self._size) if file else 0
        if log:
            self._read_log(log)

    def records(self, number: int) -> Iterator[Record]:
        page, start = self._page(number), _FILE_HEADER if number == 1 else 0
        if len(page) < start + 12 or (kind := page[start]) not in (_TABLE_LEAF, _INDEX_LEAF, _INDEX_INTERIOR):
            return
        pointers = start + (12 if kind == _INDEX_INTERIOR else 8)
        for cell in range(min(int.from_bytes(page[start + 3 : start + 5]), self._size // 4)):
            with suppress(IndexError, ValueError, struct.error):
                yield self._cell(page, struct.unpack_from(">H", page, pointers + 2 * cell)[0], kind)

    def _read_log(self, log: IO[bytes]) -> None:
        """Notes where the log has a newer version of a page, from a transaction that was committed."""
        salt, uncommitted = log.read(_LOG_HEADER)[16:24], {}
        end = log.seek(0, 2)
        for offset in range(_LOG_HEADER, end - _FRAME_HEADER - self._size + 1, _FRAME_HEADER + self._size):
            log.seek(offset)
            number, pages_after, frame_salt = struct.unpack(">II8s", log.read(16))
            if frame_salt != salt:
                break
            uncommitted[number] = offset + _FRAME_HEADER
            if pages_after:
                self._in_log |= uncommitted
                self.count, uncommitted = min(pages_after, max(self.count, *self._in_log)), {}

    def _page(self, number: int) -> bytes:
        file = self._log if number in self._in_log else self._file
        if not file or not 0 < number <= self.count:
            return b""
        try:
            file.seek(self._in_log.get(number, (number - 1) * self._size))
            return file.read(self._size)
        except OSError:
            return b""

    def _cell(self, page: bytes, offset: int, kind: int) -> Record:
        size, offset = _varint(page, offset + 4 * (kind == _INDEX_INTERIOR))
        row_id, offset = _varint(page, offset) if kind == _TABLE_LEAF else (None, offset)
        if size > self.count * self._size + 2**24 or (row_id or 0) >= 2**62:
            raise ValueError
        most = self._usable - 35 if kind == _TABLE_LEAF else (self._usable - 12) * 64 // 255 - 23
        least = (self._usable - 12) * 32 // 255 - 23
        local = size if size <= most else least + (size - least) % (self._usable - 4)
        local = local if local <= most else least
        payload = bytearray(page[offset : offset + local])
        following = int.from_bytes(page[offset + local : offset + local + 4])
        while len(payload) < size and len(overflow := self._page(following)) > 4:
            payload += overflow[4 : self._usable]
            following = int.from_bytes(overflow[:4])
        return Record(row_id, _values(bytes(payload[:size]), size))


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    """The number, and the offset after it."""
    value = 0
    for position in range(offset, offset + 8):
        value = value << 7 | data[position] & 0x7F
        if data[position] < 0x80:
            return value, position + 1
    return value << 8 | data[offset + 8], offset + 9


def _values(payload: bytes, size: int) -> list[Value]:
    """A payload that is cut short gives as much of its texts as it has."""
    start, offset = _varint(payload, 0)
    values: list[Value] = []
    header_end = start
    while offset < header_end and len(values) < _MOST_COLUMNS:
        kind, offset = _varint(payload, offset)
        length = _FIXED_SIZES[kind] if kind < 12 else (kind - 12) // 2
        data, start = payload[start : start + length], start + length
        if kind >= 12:
            values.append(data.decode(errors="replace") if kind % 2 else data)
        elif kind == 7:
            values.append(struct.unpack(">d", data)[0])
        else:
            values.append(None if kind == 0 else kind - 8 if kind >= 8 else int.from_bytes(data, signed=True))
    if start != size:
        raise ValueError
    return values
