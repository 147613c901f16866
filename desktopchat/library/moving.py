"""The files' part in moving the models folder.

Every file is first put in the new folder as well, and only then is one side removed. A journal lists the files, so
that whichever side has lost can be removed after a kill too.
"""

import errno
import filecmp
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from desktopchat.core.errors import AppError
from desktopchat.core.files import replacing, valid_unicode
from desktopchat.core.stopping import StopFlag
from desktopchat.core.units import format_bytes
from desktopchat.library.claims import is_claim
from desktopchat.library.download import remove_empty_folders
from desktopchat.library.models_folder import MARKER, SUBFOLDER

_PIECE = 8 << 20
# Otherwise the bar would show how fast memory fills, and then stand still while the disk catches up.
_PIECES_BETWEEN_SYNCS = 16
_UNFINISHED = ".unfinished-copy"


class _Stamp(NamedTuple):
    size: int
    modified: int


@dataclass
class Move:
    source: str
    target: str
    # What each file was like when it was copied, by its path within the folder.
    files: dict[str, _Stamp] = field(default_factory=dict)
    # Those that the new folder already had.
    found: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, journal: Path) -> Self | None:
        try:
            return msgspec.json.decode(journal.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return None

    def write(self, journal: Path) -> None:
        with replacing(journal) as temporary:
            temporary.write_bytes(msgspec.json.encode(self))

    def is_copied(self) -> bool:
        return self._list() == self.files

    def copy(self, journal: Path, report: Callable[[int, int], None], stop: StopFlag) -> None:
        """Reports the bytes copied and their total. Called again, it catches up with what has changed."""
        listed = self._list()
        for name in [name for name, stamp in self.files.items() if listed.get(name) != stamp]:
            if name not in self.found:
                Path(self.target, name).unlink(missing_ok=True)
            del self.files[name]
            self.found.discard(name)
        new = [name for name in listed if name not in self.files]
        self.found |= {name for name in new if self._is_there(name)}
        self.files = listed
        self.write(journal)
        try:
            Path(self.target).mkdir(exist_ok=True)
            Path(self.target, MARKER).touch()
            self._copy_all([name for name in new if name not in self.found and not self._link(name)], report, stop)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise AppError(f"The disk of {self.target} is full: free some space, or choose another.") from error
            if error.errno == errno.EFBIG:
                raise AppError(f"The disk of {self.target} cannot hold a file this large: choose another.") from error
            raise

    def remove_originals(self) -> int:
        """Returns how many had to stay."""
        return self._remove(Path(self.source), list(self.files))

    def remove_copies(self) -> None:
        with suppress(OSError):
            Path(self.target, _UNFINISHED).unlink()
        self._remove(Path(self.target), [name for name in self.files if name not in self.found])

    def _list(self) -> dict[str, _Stamp]:
        source = Path(self.source)
        if not source.is_dir():
            if self.files:
                raise AppError(f"The folder {source} has gone: connect its disk again.")
            return {}
        listed = {path.relative_to(source).as_posix(): _stamp(path) for path in _files_in(source)}
        if odd := next((name for name in listed if valid_unicode(name) != name), None):
            raise AppError(f"The name of {odd!a} in the models folder is not valid Unicode: rename it.")
        return listed

    def _is_there(self, name: str) -> bool:
        original, copy = Path(self.source, name), Path(self.target, name)
        if not os.path.lexists(copy):
            return False
        if copy.parent.samefile(original.parent):
            raise AppError(f"{copy.parent} is only another name for {original.parent}: choose a different folder.")
        # A link that leads back to the original would be left with nothing.
        if original.is_symlink() == copy.is_symlink() and filecmp.cmp(original, copy, shallow=False):
            return True
        raise AppError(f"{copy} is in the way, and is not the same file: remove or rename one of the two.")

    def _link(self, name: str) -> bool:
        """On the same disk, a second name for a file takes neither time nor space."""
        original, copy = Path(self.source, name), Path(self.target, name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if original.is_symlink():
            aim, source = Path(os.path.realpath(original)), Path(self.source).resolve()
            aim = self.target / aim.relative_to(source) if aim.is_relative_to(source) else aim
            copy.symlink_to(aim, original.is_dir())
            return True
        try:
            os.link(original, copy)
        except OSError:
            return False
        return True

    def _copy_all(self, names: list[str], report: Callable[[int, int], None], stop: StopFlag) -> None:
        done, total = 0, sum(self.files[name].size for name in names)
        if total > (free := shutil.disk_usage(self.target).free):
            raise AppError(
                f"The models need {format_bytes(total)}, and the disk of {self.target} has {format_bytes(free)} free: "
                "free some space, or choose another."
            )
        unfinished = Path(self.target, _UNFINISHED)
        for name in names:
            for size in _copy(Path(self.source, name), unfinished):
                report(done := done + size, total)
                stop.check()
            unfinished.replace(Path(self.target, name))
        for folder in {parent for name in self.files for parent in Path(name).parents}:
            _sync_folder(self.target / folder)

    def _remove(self, root: Path, names: list[str]) -> int:
        for name in names:
            original, copy = Path(self.source, name), Path(self.target, name)
            with suppress(OSError):
                # Never the only copy, nor an original that has changed since.
                is_doubled = _stamp(copy).size == _stamp(original).size or original.is_symlink()
                if is_doubled and (root == Path(self.target) or _stamp(original) == self.files[name]):
                    (root / name).unlink()
            remove_empty_folders((root / name).parent, root)
        with suppress(OSError):
            if [path.name for path in root.iterdir()] == [MARKER]:
                (root / MARKER).unlink()
            if root.name == SUBFOLDER:
                root.rmdir()
        return sum(os.path.lexists(root / name) for name in names)


def _files_in(folder: Path) -> Iterator[Path]:
    """Links are not followed."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink():
            yield from _files_in(path)
        elif (path.is_file() or path.is_symlink()) and path.name not in (MARKER, _UNFINISHED) and not is_claim(path):
            yield path


def _stamp(path: Path) -> _Stamp:
    status = path.lstat()
    return _Stamp(status.st_size, status.st_mtime_ns)


def _copy(original: Path, copy: Path) -> Iterator[int]:
    """Yields the size of each piece."""
    with original.open("rb") as reader, copy.open("wb") as writer:
        for number, piece in enumerate(iter(lambda: reader.read(_PIECE), b""), 1):
            writer.write(piece)
            if number % _PIECES_BETWEEN_SYNCS == 0:
                os.fsync(writer.fileno())
            yield len(piece)
        writer.flush()
        os.fsync(writer.fileno())
    # Not every file system keeps times and modes.
    with suppress(OSError):
        shutil.copystat(original, copy)


def _sync_folder(folder: Path) -> None:
    """The new names must outlast a power cut before the old ones go."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(OSError):
            os.fsync(descriptor)
        os.close(descriptor)
