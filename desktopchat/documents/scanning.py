"""Lists a folder's files. It takes nothing hidden, and follows no link."""

import os
import stat
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from desktopchat.core.errors import AppError, explain
from desktopchat.core.files import stamp_of
from desktopchat.core.stopping import StopFlag

MAX_FILES = 200_000
# Office keeps "~$" beside a file while it is open.
_HIDDEN_NAMES = (".", "~$")
_WINDOWS_JUNCTION = 0xA0000003


@dataclass
class Listing:
    """By each path inside the folder, with forward slashes."""

    # What changes whenever the file does.
    stamps: dict[str, str] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)


def scan(root: Path, left_out: Collection[str], stop: StopFlag) -> Listing:
    """Raises AppError if the folder itself cannot be read, as when its disk is not plugged in."""
    listing, waiting = Listing(), [(str(root), "")]
    while waiting:
        stop.check()
        folder, prefix = waiting.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if not entry.name.startswith(_HIDDEN_NAMES) and entry.path not in left_out:
                        waiting += _note(entry, prefix + entry.name, root, listing)
        except OSError as error:
            if not prefix:
                raise AppError(f"The folder cannot be searched. {explain(error)}") from error
            listing.problems[prefix] = f"This folder cannot be opened: {error.strerror}."
        if len(listing.stamps) + len(listing.problems) + len(waiting) > MAX_FILES:
            raise AppError(f"{root.name or root} holds more than {MAX_FILES:,} files, the limit: choose a part of it.")
    return listing


def _note(entry: os.DirEntry[str], name: str, root: Path, listing: Listing) -> list[tuple[str, str]]:
    """Returns the entry if it is a folder to go into."""
    try:
        return _note_present(entry, name, root, listing)
    except FileNotFoundError:
        return []
    except OSError as error:
        listing.problems[name] = f"{error.strerror}."
        return []


def _note_present(entry: os.DirEntry[str], name: str, root: Path, listing: Listing) -> list[tuple[str, str]]:
    status = entry.stat(follow_symlinks=False)
    is_hidden = getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
    if is_hidden or getattr(status, "st_flags", 0) & stat.UF_HIDDEN:
        return []
    if stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _WINDOWS_JUNCTION:
        # What one leads to inside the folder is found under its own name.
        if not Path(os.path.realpath(entry.path)).is_relative_to(root):
            listing.problems[name] = "It is a link that leads out of the folder."
    elif stat.S_ISDIR(status.st_mode):
        return [(entry.path, f"{name}/")]
    elif stat.S_ISREG(status.st_mode):
        listing.stamps[name] = stamp_of(entry.path)
    return []
