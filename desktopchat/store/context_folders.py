"""Where saved contexts lie on disk: a folder for each chat.

Only the app makes a folder, and each has a name that is never used again. So once one is removed, no helper of any
process can save what it still holds of that chat.
"""

import contextlib
import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

_FORGOTTEN = "forgotten"
_STALE_SECONDS = 120
_UNUSED_SECONDS = 7 * 24 * 3600


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def is_same_chat(first_key: str, second_key: str) -> bool:
    return first_key.partition("-")[0] == second_key.partition("-")[0]


class ContextFolders:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._keys: dict[str, str] = {}

    def key_for(self, chat_id: str) -> str:
        """The name of the chat's folder, which is made if it has none."""
        if not self.exists(key := self._keys.get(chat_id, "")):
            known = next((path.name for path in self._of(chat_id) if path.is_dir()), "")
            key = self._keys[chat_id] = known or f"{digest(chat_id)}-{uuid.uuid4().hex[:12]}"
            with contextlib.suppress(OSError):
                (self.root / key).mkdir(mode=0o700)
        return key

    def exists(self, key: str) -> bool:
        return bool(key) and (self.root / key).is_dir()

    def forget(self, chat_ids: Iterable[str]) -> None:
        """Quick, since the files stay until `sweep`."""
        digests = set(map(digest, chat_ids))
        for path in self.root.glob("*"):
            if path.name.partition("-")[0] in digests:
                try:
                    path.rename(self.root / f"{_FORGOTTEN}-{uuid.uuid4().hex}")
                except OSError:
                    _remove(path)

    def sweep(self) -> None:
        for path in self.root.glob(f"{_FORGOTTEN}-*"):
            _remove(path)

    def clear(self) -> None:
        for path in self.root.glob("*"):
            _remove(path)

    def usage(self) -> int:
        return sum(size for _, size, _ in self._files())

    def trim(self, budget: int) -> None:
        """Removes the least recently used files until the rest fit, and whatever a killed writer left."""
        files = self._files()
        total = sum(size for _, size, _ in files)
        for used, size, path in files:
            is_stray = path.parent == self.root or (path.suffix and time.time() - used > _STALE_SECONDS)
            if total > budget or is_stray:
                _remove(path)
                total -= size
        for folder in self.root.glob("*"):
            # Only an empty one can be removed this way.
            with contextlib.suppress(OSError):
                if time.time() - folder.stat().st_mtime > _UNUSED_SECONDS:
                    folder.rmdir()

    def _of(self, chat_id: str) -> list[Path]:
        return sorted(self.root.glob(f"{digest(chat_id)}-*"))

    def _files(self) -> list[tuple[float, int, Path]]:
        files = []
        for path in (Path(folder, name) for folder, _, names in os.walk(self.root) for name in names):
            with contextlib.suppress(OSError):
                files.append(((status := path.stat()).st_mtime, status.st_size, path))
        return sorted(files)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()
