"""Reads JSON records one at a time from arrays, JSON Lines and ZIP files, so that size is no obstacle."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from desktopchat.core.errors import AppError

MAX_UNPACKED_BYTES = 2_000_000_000
MAX_RECORD_CHARACTERS = 200_000_000
_CHUNK = 1 << 20
_SEPARATORS = re.compile(r"[\s,\ufeff]*")
_CHATGPT_MEMBER = re.compile(r"conversations(-\d+)?\.json", re.IGNORECASE)
_DECODER = json.JSONDecoder()


class Record(NamedTuple):
    place: str
    value: Any
    # Why there is no value, if there is none.
    problem: str = ""


def read_records(path: Path, progress: Callable[[float], None]) -> Iterator[Record]:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        size = max(file.seek(0, io.SEEK_END), 1)
        file.seek(0)
        if not is_zip:
            _check_size(size, path)
        for record in _zip_records(file, path) if is_zip else _Scanner(file, path.name).records():
            progress(file.tell() / size)
            yield record


def _check_size(size: int, path: Path) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise AppError(
            f"{path.name} holds more than {MAX_UNPACKED_BYTES // 10**9} GB of JSON, the limit for an import."
        )


def _zip_records(file: IO[bytes], path: Path) -> Iterator[Record]:
    try:
        with zipfile.ZipFile(file) as archive:
            named = [(PurePosixPath(member.filename).name, member) for member in archive.infolist()]
            members = [member for name, member in named if _CHATGPT_MEMBER.fullmatch(name)]
            members = members or [m for name, m in named if re.fullmatch(r"[^.].*\.jsonl?", name, re.IGNORECASE)]
            # The archive's own claim is enough: zipfile never unpacks more than that.
            _check_size(sum(member.file_size for member in members), path)
            for member in members:
                with archive.open(member) as stream:
                    yield from _Scanner(stream, f"{path.name}/{member.filename}").records()
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise AppError(f"{path.name} cannot be unpacked: it is damaged, incomplete or encrypted.") from error


class _Scanner:
    def __init__(self, stream: IO[bytes], name: str) -> None:
        # Bytes that are not UTF-8 then spoil one record, not the file.
        self._stream = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
        self._name = name
        self._text = ""
        self._position = 0
        self._line = 1

    def records(self) -> Iterator[Record]:
        try:
            yield from self._scan()
        finally:
            self._stream.detach()

    def _scan(self) -> Iterator[Record]:
        in_array, has_lines, number = False, False, 0
        while first := self._next_character():
            if "\0" in self._text[:4]:
                raise AppError(f"{self._name} is not UTF-8 text: save it as UTF-8 and try again.")
            if first == ("]" if in_array else "[") and not has_lines:
                in_array = not in_array
                self._advance(self._position + 1)
                continue
            number, has_lines = number + 1, not in_array
            place = f"{self._name}, record {number}" if in_array else f"{self._name}, line {self._line}"
            indent = self._text[
                self._text.rfind("\n", max(self._position - 80, 0), self._position) + 1 : self._position
            ]
            try:
                yield Record(place, self._value())
            except UnicodeError:
                yield Record(place, None, "it is not UTF-8 text")
            except ValueError as error:
                reason = f"it is not valid JSON ({getattr(error, 'msg', 'a number is too long').removesuffix(' at')})"
                if not self._skip_to(f"\n{indent if indent.isspace() else ''}{{") and in_array:
                    yield Record(place, None, f"{reason}, and nothing after it can be read")
                    return
                yield Record(place, None, reason)
        if in_array:
            yield Record(self._name, None, "the file ends in the middle of its list")

    def _read_more(self) -> bool:
        self._text, self._position = self._text[self._position :], 0
        if len(self._text) > MAX_RECORD_CHARACTERS:
            raise AppError(f"{self._name} has a record of more than {MAX_RECORD_CHARACTERS // 10**6} MB, the limit.")
        more = self._stream.read(max(_CHUNK, len(self._text)))
        self._text += more
        return bool(more)

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _next_character(self) -> str:
        while True:
            separators = _SEPARATORS.match(self._text, self._position)
            assert separators
            self._advance(separators.end())
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except RecursionError:
                raise AppError(f"{self._name} is nested more deeply than the limit of about 1,000 levels.") from None
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if not (cut_short and self._read_more()):
                    raise
            else:
                source = self._text[self._position : end]
                self._advance(end)
                source.encode()
                return value

    def _skip_to(self, start: str) -> bool:
        """Moves to the next line that begins as the bad record did."""
        while (found := self._text.find(start, self._position)) < 0:
            self._advance(max(len(self._text) - len(start), self._position))
            if not self._read_more():
                self._advance(len(self._text))
                return False
        self._advance(found)
        return True
