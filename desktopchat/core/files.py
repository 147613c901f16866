"""Reading the text files that users bring, and writing files without leaving half of one."""

import math
import os
import re
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from desktopchat.core.errors import AppError

MAX_TEXT_BYTES = 8_000_000
# In order of preference. UTF-16 and UTF-32 count only with a byte order mark.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
# Nearly any bytes are valid Windows-1252. Cyrillic or Chinese, read so, is long runs of untidy accents.
_MOST_LEGACY_CHAOS, _HIGH_RUN = 0.8, re.compile(rb"[\x80-\xff]{4}")
_OPEN_FILES = Path("/proc/self/fd")
_FORBIDDEN = '<>:"/\\|?*'
_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE)


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        return decode_text(file.read(MAX_TEXT_BYTES + 1), path.name)


def decode_text(data: bytes, name: str) -> str:
    if len(data) > MAX_TEXT_BYTES:
        raise AppError(f"{name} is larger than the limit of {MAX_TEXT_BYTES // 1_000_000} MB for text.")
    if not (decoded := decode(data)):
        raise AppError(not_text(name))
    return re.sub(r"\r\n?", "\n", decoded.text)


class Decoded(NamedTuple):
    text: str
    encoding: str


def decode(data: bytes) -> Decoded | None:
    """None for what is not text."""
    from charset_normalizer import from_bytes

    # Its own ranking and threshold go by how tidy a text looks, which misreads or refuses one as short as "25°C".
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and match.chaos > _MOST_LEGACY_CHAOS and _HIGH_RUN.search(data)):
        return None
    return None if "\0" in str(match) else Decoded(str(match), match.encoding)


def not_text(name: str) -> str:
    return f"{name} is not UTF-8 text, nor UTF-16 or Windows-1252: it holds binary data, or is in another encoding."


def unfenced(text: str) -> str:
    """Without the Markdown code fence that it may have been copied with."""
    first, _, rest = text.strip().partition("\n")
    return "\n" + rest.removesuffix("```") if first.startswith("```") else text


def valid_unicode(text: str) -> str:
    """Replaces lone surrogates, which no file, database or tokenizer takes."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def stamp_of(path: str | Path) -> str:
    """What changes whenever the file does, even if its size and its date are kept."""
    status = os.stat(path)  # noqa: PTH116
    if sys.platform == "win32":
        from desktopchat.core.windows_files import change_time

        return f"{status.st_size}:{status.st_mtime_ns}:{change_time(path)}"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a private, empty file whose content becomes that of `path` if the block succeeds."""
    try:
        is_stream = _is_stream(path)
        target = Path(tempfile.gettempdir(), "desktopchat") if is_stream else path.resolve()
        _remove_leftovers(target)
        named = target.with_name(f"{target.name[:50]}.{os.getpid()}-{uuid.uuid4().hex[:8]}.tmp")
        descriptor, temporary = _create(named)
        try:
            with os.fdopen(descriptor, "rb") as written:
                yield temporary
                if is_stream:
                    # Windows' console cannot be opened for appending.
                    with path.open("wb" if sys.platform == "win32" else "ab") as stream:
                        shutil.copyfileobj(written, stream)
                    return
                os.fsync(descriptor)
                if temporary != named:
                    # Only with a folder's descriptor, unused here, does Python follow the link in /proc.
                    os.link(temporary, named, src_dir_fd=descriptor)
                _copy_access(target, descriptor)
            named.replace(target)
        finally:
            named.unlink(missing_ok=True)
    except OSError as error:
        error.filename = str(path)
        raise


def _is_stream(path: Path) -> bool:
    try:
        is_regular = stat.S_ISREG(path.stat().st_mode)
    except FileNotFoundError:
        return False
    # /dev/stdout leads to a regular file when the shell has redirected it.
    return not is_regular or path.parent in (Path("/dev"), Path("/dev/fd"), _OPEN_FILES)


def _create(named: Path) -> tuple[int, Path]:
    """Where it can, makes a file without a name, which goes with the process however that ends."""
    if sys.platform == "linux" and _OPEN_FILES.is_dir():
        with suppress(OSError):
            descriptor = os.open(named.parent, os.O_TMPFILE | os.O_RDWR, 0o600)
            return descriptor, _OPEN_FILES / str(descriptor)
    return os.open(named, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600), named


def _remove_leftovers(target: Path) -> None:
    leftover = re.compile(re.escape(target.name[:50]) + r"\.([0-9]{1,9})-[0-9a-f]{8}\.tmp")
    with suppress(OSError):
        for path in target.parent.iterdir():
            if found := leftover.fullmatch(path.name):
                import psutil

                if not psutil.pid_exists(int(found[1])):
                    with suppress(OSError):
                        path.unlink()


def _copy_access(target: Path, descriptor: int) -> None:
    if sys.platform != "win32":
        # The target may be new, or on a file system without modes.
        with suppress(OSError):
            old = target.stat()
            os.fchmod(descriptor, old.st_mode & 0o777)
            os.fchown(descriptor, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)


def is_safe_file_name(name: str) -> bool:
    """Whether `name` is one ordinary, visible file on every system, and so stays inside its folder."""
    return (
        0 < len(name.encode(errors="replace")) <= 240
        and name.isprintable()
        and name == name.strip(". ")
        and set(name).isdisjoint(_FORBIDDEN)
        and not _RESERVED_ON_WINDOWS.fullmatch(name)
    )


def safe_file_name(title: str) -> str:
    """A name without a suffix that Windows, macOS and Linux all accept."""
    name = " ".join("".join(c if c.isprintable() and c not in _FORBIDDEN else " " for c in title).split())
    name = name.encode()[:120].decode(errors="ignore").strip(". ")
    return f"_{name}" if _RESERVED_ON_WINDOWS.fullmatch(name) else name or "chat"
