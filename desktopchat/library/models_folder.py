"""The folder that downloads and conversions go to."""

from contextlib import AbstractContextManager
from pathlib import Path

from desktopchat.core.errors import AppError
from desktopchat.core.settings import Preferences
from desktopchat.library.claims import Claimed, claim
from desktopchat.paths import Folders

MARKER = ".desktopchat-models"
SUBFOLDER = "DesktopChat models"
_CLUTTER = {".DS_Store", "desktop.ini", "Thumbs.db"}


def claim_for_move(folders: Folders) -> AbstractContextManager[None]:
    return claim(folders.data, folders.move_journal.name)


def folder_to_write(folders: Folders, preferences: Preferences) -> Path:
    if folders.move_journal.exists():
        try:
            with claim_for_move(folders):
                pass
        except Claimed:
            raise AppError("The models folder is being moved: try again when that has finished.") from None
    folder = folders.models_at(preferences.models_folder)
    # Making it again would fill the disk that the missing one was mounted on.
    if preferences.models_folder and not folder.is_dir():
        raise AppError(f"The models folder {folder} is not there: connect its disk, or choose another under My models.")
    return folder


def destination_in(chosen: Path, folders: Folders, current: Path) -> Path:
    """All that is in the models folder is the app's to move and delete, so it never shares one with other files."""
    if chosen.resolve() == folders.models.resolve():
        target = folders.models
    elif (chosen / MARKER).exists() or {path.name for path in chosen.iterdir()} <= _CLUTTER:
        target = chosen.absolute()
    else:
        target = chosen.absolute() / SUBFOLDER
    if current.resolve() in (chosen.resolve(), target.resolve()):
        raise AppError(f"The models are already in {current}.")
    if current.resolve() in target.resolve().parents or target.resolve() in current.resolve().parents:
        raise AppError("One of the two folders is inside the other: choose a folder somewhere else.")
    try:
        str(target).encode()
    except UnicodeError:
        raise AppError("That folder's name is not valid Unicode: rename it, or choose another.") from None
    return target
