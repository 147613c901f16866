"""Reading the text files that users bring, and writing files without leaving half of one."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from desktopchat.core.errors import AppError

MAX_TEXT_BYTES = 8_000_000
_FORBIDDEN = '<>:"/\\|?*'
_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE)


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        return decode_text(file.read(MAX_TEXT_BYTES + 1), path.name)


def decode_text(data: bytes, name: str) -> str:
    if len(data) > MAX_TEXT_BYTES:
        raise AppError(f"{name} is larger than the limit of {MAX_TEXT_BYTES // 1_000_000} MB for text.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise AppError(f"{name} is not UTF-8 text: save it as UTF-8 and try again.") from None
    if "\0" in text:
        raise AppError(f"{name} is not UTF-8 text: it holds binary data.")
    return re.sub(r"\r\n?", "\n", text)


def valid_unicode(text: str) -> str:
    """Replaces lone surrogates, which no file, database or tokenizer takes."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path that takes the place of `path` if the block succeeds."""
    temporary = path.with_name(f"{path.name[:50]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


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
