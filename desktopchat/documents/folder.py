"""A folder that can be searched: brings its index up to date, and finds passages in it."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from desktopchat.core.errors import AppError
from desktopchat.core.files import stamp_of, valid_unicode
from desktopchat.core.parts import Excerpt
from desktopchat.core.stopping import StopFlag
from desktopchat.core.units import counted
from desktopchat.documents import index as indexes
from desktopchat.documents.index import Index, IndexedFile, LostIndex
from desktopchat.documents.passages import passages_of
from desktopchat.documents.ranking import combined, strong
from desktopchat.documents.reader import Reader
from desktopchat.documents.scanning import Listing, scan
from desktopchat.documents.words import rank_by_words

if TYPE_CHECKING:
    from desktopchat.documents.vectors import Vectors

_SECONDS_BETWEEN_SAVES = 0.3
_REMOVED_AT_ONCE, _EMBEDDED_AT_ONCE = 200, 8
# How many each kind of search hands on to be combined.
_CANDIDATES = 100
_UNFINISHED = "unfinished"


@dataclass(frozen=True)
class FolderStatus:
    is_scanned: bool = False
    files: int = 0
    unread_files: int = 0
    passages: int = 0
    unembedded: int = 0
    # Why each file could not be read, by its path inside the folder.
    problems: dict[str, str] = field(default_factory=dict)
    # Why the folder as a whole cannot be searched, or not by meaning.
    error: str = ""
    embedding_error: str = ""

    @property
    def is_finished(self) -> bool:
        return bool(self.error) or (self.is_scanned and not (self.unread_files or self._is_embedding))

    @property
    def progress(self) -> str:
        if not self.is_scanned:
            return "looking for files…"
        if self.unread_files:
            return f"reading {self.files - self.unread_files:,} of {counted(self.files, 'file')}…"
        return counted(self.files, "file") + f", learning their meaning… {self.fraction:.0%}" * self._is_embedding

    @property
    def fraction(self) -> float:
        """Of the stage that it is in."""
        left, total = (self.unread_files, self.files) if self.unread_files else (self.unembedded, self.passages)
        return 1 - min(left / total, 1) if total else 0

    @property
    def problem_lines(self) -> list[str]:
        lines = (text if name in text else f"{name}: {text}" for name, text in sorted(self.problems.items()))
        return list(map(valid_unicode, lines))

    @property
    def _is_embedding(self) -> bool:
        return bool(self.unembedded and not self.embedding_error)


class SourceFolder:
    """Any thread may search it while one updates it."""

    def __init__(self, root: Path, home: Path, left_out: Collection[str], on_change: Callable[[], object]) -> None:
        self.root = root
        self.status = FolderStatus()
        self._home, self._left_out, self._on_change = home, left_out, on_change
        self._vectors: Vectors | None = None

    @property
    def was_left_unfinished(self) -> bool:
        return (self._home / _UNFINISHED).exists()

    def note(self, **fields: object) -> None:
        if (status := replace(self.status, **fields)) != self.status:  # type: ignore[arg-type]
            self.status = status
            self._on_change()

    def read_files(self, stop: StopFlag, give_way: Callable[[], object] = lambda: None) -> float:
        """Reads what is new or changed, with `give_way` before each file. Returns the seconds that the scan took."""
        began = time.monotonic()
        listing = scan(self.root, self._left_out, stop)
        seconds = time.monotonic() - began
        for folder in (self._home.parent, self._home):
            folder.mkdir(mode=0o700, exist_ok=True)
        try:
            self._read_files(listing, stop, give_way)
        except LostIndex:
            self._read_files(listing, stop, give_way)
        return seconds

    def embed(self, model: str, embed: Callable[[Sequence[str]], list[bytes]], keep_going: Callable[[], bool]) -> None:
        """The second stage of an update. Without a model, it only notes that nothing is left to do."""
        with self._index() as index:
            left, after = index.count_passages() - index.count_vectors(model) if model else 0, 0
            self.note(unembedded=left)
            if left:
                (self._home / _UNFINISHED).touch()
            while left and keep_going() and (texts := index.unembedded(model, after, _EMBEDDED_AT_ONCE)):
                index.put_vectors(model, dict(zip(texts, embed(list(texts.values())), strict=True)))
                left, after = max(left - len(texts), 0), max(texts)
                self.note(unembedded=left, embedding_error="")
        if not left:
            self.note(embedding_error="")
            (self._home / _UNFINISHED).unlink(missing_ok=True)

    def search(self, query: str, model: str = "", vector: bytes = b"", only_strong: bool = False) -> Iterator[Excerpt]:
        """Best first, and only from files that are still as they were read."""
        seen: set[Excerpt] = set()
        # The second round is for those who read on, as where one long file has all the best passages.
        for limit in (_CANDIDATES,) if only_strong else (_CANDIDATES, 1000 * _CANDIDATES):
            for excerpt in self._search(query, model, vector, only_strong, limit):
                if excerpt not in seen:
                    seen.add(excerpt)
                    yield excerpt

    def _search(self, query: str, model: str, vector: bytes, only_strong: bool, limit: int) -> Iterator[Excerpt]:
        with self._index() as index, index.connection.transaction("DEFERRED"):
            total = index.count_passages()
            scores = rank_by_words(index.connection, query, total, limit)
            if vector:
                from desktopchat.documents.vectors import Vectors

                self._vectors = self._vectors or Vectors()
                by_meaning, embedded = self._vectors.rank(index, model, vector, limit)
                scores = combined(scores, by_meaning, scores.keys() - embedded)
            for passage in filter(None, map(index.passage, strong(scores) if only_strong else scores)):
                with suppress(OSError):
                    if stamp_of(self.root / passage.path) == passage.stamp:
                        yield structs.replace(passage.excerpt, folder=str(self.root))

    def _index(self) -> AbstractContextManager[Index]:
        return indexes.opened(self._home / "index.sqlite3", self.root.name)

    def _read_files(self, listing: Listing, stop: StopFlag, give_way: Callable[[], object]) -> None:
        with self._index() as index, closing(Reader(is_background=True)) as reader:
            known = index.stamps()
            if not known:
                self._vectors = None
            gone = [IndexedFile(path, None) for path in known.keys() - listing.stamps.keys()]
            unread = sorted(path for path, stamp in listing.stamps.items() if known.get(path) != stamp)

            def report(left: int) -> None:
                counts = {"files": len(listing.stamps), "unread_files": left, "passages": index.count_passages()}
                self.note(is_scanned=True, error="", problems=listing.problems | index.problems(), **counts)

            for start in range(0, len(gone), _REMOVED_AT_ONCE):
                index.put(gone[start : start + _REMOVED_AT_ONCE])
            report(len(unread))
            if unread:
                (self._home / _UNFINISHED).touch()
            batch, saved_at = [], time.monotonic()
            for done, path in enumerate(unread, 1):
                give_way()
                batch.append(self._read(reader, path, listing.stamps[path], stop))
                if done == len(unread) or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                    index.put(batch)
                    report(len(unread) - done)
                    batch, saved_at = [], time.monotonic()

    def _read(self, reader: Reader, path: str, stamp: str, stop: StopFlag) -> IndexedFile:
        # It may have been swapped for a link since the scan.
        if Path(os.path.realpath(self.root / path)) != self.root / path:
            return IndexedFile(path, None)
        try:
            extraction = reader.read(self.root / path, stop)
        except AppError as error:
            return IndexedFile(path, stamp, problem=str(error))
        document = structs.replace(extraction.document, name=valid_unicode(path))
        return IndexedFile(path, stamp, list(passages_of(document)), extraction.scan_note)
