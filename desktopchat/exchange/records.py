"""Reads JSON records one at a time from arrays, JSON Lines and ZIP files, so that size is no obstacle."""

import io
import json
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from desktopchat.core.errors import AppError
from desktopchat.core.files import decode, not_text

MAX_UNPACKED_BYTES = 2_000_000_000
MAX_RECORD_CHARACTERS = 200_000_000
_CHUNK = 1 << 20
# How much of what has been read is kept, to tell how a line is indented.
_LOOK_BACK = 80
_OWN_RECORD = '{"format":"desktopchat"'
_OWN_FILE = re.compile(r"\s*\[?\s*" + re.escape(_OWN_RECORD))
_STRUCTURE = re.compile(r'["\[\]{}\n]|\\(?:["\\]|\Z)')
# Data that a model wrote is often saved with the fence round it.
_SEPARATORS = re.compile(r"[\s,\ufeff]*(?:```\w*[\s,\ufeff]*)*")
_CHATGPT_MEMBER = re.compile(r"conversations(-\d+)?\.json", re.IGNORECASE)
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_DECODER = json.JSONDecoder()


class Record(NamedTuple):
    place: str
    value: Any
    # Why there is no value, if there is none.
    problem: str = ""
    file: Path | zipfile.Path | None = None
    # Which of the file's lists it stands in, from 1.
    list_number: int = 0


class NotText(AppError):
    pass


class _PastLimit(Exception):
    """The record may well be valid, so its brackets can tell where it ends."""


def read_records(path: Path, progress: Callable[[float], None]) -> Iterator[Record]:
    with path.open("rb") as file:
        head = file.read(4096).decode("utf-8-sig", "replace")
        is_zip = head.startswith("PK")
        size = max(file.seek(0, io.SEEK_END), 1)
        file.seek(0)
        if not is_zip and not _OWN_FILE.match(head):
            _check_size(size, path)
        for record in _zip_records(file, path) if is_zip else _Scanner(file, path.name, path).records():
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
            # Jan's thread.json holds no messages, and is read along with them.
            threads = {
                PurePosixPath(m.filename).with_name("thread.json") for name, m in named if name == "messages.jsonl"
            }
            members = [member for member in members if PurePosixPath(member.filename) not in threads]
            # The archive's own claim is enough: zipfile never unpacks more than that.
            _check_size(sum(member.file_size for member in members), path)
            for member in members:
                with archive.open(member) as stream:
                    inside = zipfile.Path(archive, member.filename)
                    yield from _Scanner(stream, f"{path.name}/{member.filename}", inside).records()
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise AppError(f"{path.name} cannot be unpacked: it is damaged, incomplete or encrypted.") from error


def _holds_raw_bytes(source: str) -> bool:
    return not source.isascii() and bool(_RAW_BYTE.search(source))


def _decoded(source: str) -> Any:
    """Each record is decoded alone: a large file may begin as ASCII, and one bad line must not garble the rest."""
    if not (decoded := decode(source.encode(errors="surrogateescape"))):
        raise UnicodeError
    return json.loads(decoded.text)


class _Scanner:
    def __init__(self, stream: IO[bytes], name: str, file: Path | zipfile.Path) -> None:
        start = decode(head := stream.read(4))
        stream.seek(0)
        if start and start.encoding in ("utf_16", "utf_32"):
            self._stream = io.TextIOWrapper(stream, start.encoding, "replace")
        elif b"\0" in head:
            raise NotText(not_text(name))
        else:
            # This keeps every byte, and finds the records in any encoding that extends ASCII.
            self._stream = io.TextIOWrapper(stream, "utf-8", "surrogateescape")
        self._file = file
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
        in_array, has_lines, number, lists = False, False, 0, 0
        while first := self._next_character():
            if first == ("]" if in_array else "[") and not has_lines:
                in_array = not in_array
                lists += in_array
                self._advance(self._position + 1)
                continue
            number, has_lines = number + 1, not in_array
            place = f"{self._name}, record {number}" if in_array else f"{self._name}, line {self._line}"
            try:
                yield Record(place, self._value(), "", self._file, lists)
                continue
            except UnicodeError:
                reason, found_next = not_text("it"), True
            except _PastLimit as error:
                reason, found_next = str(error), self._skip_value()
            except json.JSONDecodeError as error:
                reason = f"it is not valid JSON ({error.msg.removesuffix(' at')})"
                found_next = self._skip_to(self._line_start() + "{")
            if in_array and not found_next:
                yield Record(place, None, f"{reason}, and nothing after it can be read")
                return
            yield Record(place, None, reason)
        if in_array:
            yield Record(self._name, None, "the file ends in the middle of its list")

    def _read_more(self, count: int = 0, whole_line: bool = False) -> bool:
        dropped = max(self._position - _LOOK_BACK, 0)
        more = self._stream.read(max(_CHUNK, count)) + (self._stream.readline() if whole_line else "")
        self._text, self._position = self._text[dropped:] + more, self._position - dropped
        return bool(more)

    def _peek(self, count: int) -> str:
        if len(self._text) - self._position < count:
            self._read_more(count)
        return self._text[self._position : self._position + count]

    def _line_start(self) -> str:
        """A line break and the indent of the record that begins here."""
        indent = self._text[max(self._position - _LOOK_BACK, 0) : self._position].rpartition("\n")[2]
        return f"\n{indent}" if indent.isspace() else "\n"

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
        is_own = self._peek(len(_OWN_RECORD)) == _OWN_RECORD
        limit = sys.maxsize if is_own else MAX_RECORD_CHARACTERS
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except RecursionError:
                raise _PastLimit("it is nested more deeply than the limit of about 1,000 levels") from None
            except json.JSONDecodeError as error:
                if not (error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16):
                    raise
                if (held := len(self._text) - self._position) > limit:
                    break
                # Our own records end with their line, so one more attempt is enough for them.
                if not self._read_more(min(held, limit + 1 - held), whole_line=is_own):
                    raise
            except ValueError:
                digits = sys.get_int_max_str_digits()
                raise _PastLimit(f"it has a number longer than the limit of {digits:,} digits") from None
            else:
                if end - self._position > limit:
                    break
                source = self._text[self._position : end]
                self._advance(end)
                return _decoded(source) if _holds_raw_bytes(source) else value
        raise _PastLimit(f"it is larger than the limit of {limit // 10**6} MB for one record")

    def _skip_value(self) -> bool:
        """Moves past the record without keeping it: to its closing bracket, or if it has none, to the next record."""
        line_start = self._line_start()
        next_record = line_start + "{"
        opening = self._peek(len(line_start) + 2)
        if opening[0] not in '"[{':
            return self._skip_to(next_record)
        # Printed over several lines without indents, what is inside a record looks like the next one.
        is_flat = opening[1:].rstrip(" \t")[:-1] == line_start
        depth, in_string = 0, False
        while True:
            end = len(self._text)
            for found in _STRUCTURE.finditer(self._text, self._position):
                if (mark := found[0]) == '"':
                    in_string = not in_string
                elif mark == "\\":
                    # What it escapes comes with the next read.
                    end -= 1
                elif in_string:
                    if mark == "\n":
                        self._advance(found.start())
                        return self._skip_to(next_record)
                elif mark in "[{":
                    if depth and not is_flat and self._text.endswith(next_record, 0, found.end()):
                        self._advance(found.start())
                        return True
                    depth += 1
                elif mark in "]}":
                    depth -= 1
                if not (depth or in_string):
                    self._advance(found.end())
                    return True
            self._advance(end)
            if not self._read_more():
                self._advance(len(self._text))
                return False

    def _skip_to(self, start: str) -> bool:
        """Moves to the next line that begins as the bad record did."""
        while (found := self._text.find(start, self._position)) < 0:
            self._advance(max(len(self._text) - len(start), self._position))
            if not self._read_more():
                self._advance(len(self._text))
                return False
        self._advance(found)
        return True
