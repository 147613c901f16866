"""Moves the models folder, and with it every stored path of a model. Both functions take long.

The move has happened once the preference is stored. Until then the old folder is whole, and from then on the new one.
"""

from collections.abc import Callable
from pathlib import Path

from desktopchat.chat.service import ChatService
from desktopchat.core.errors import StorageError
from desktopchat.core.stopping import StopFlag
from desktopchat.core.units import counted, format_bytes
from desktopchat.library.claims import is_in_use
from desktopchat.library.models_folder import claim_for_move
from desktopchat.library.moving import Move

# What is going on, and how far along that is.
Report = Callable[[str, float], None]
_SECONDS_BETWEEN_LOOKS = 0.1


def move_models(service: ChatService, target: Path, report: Report, stop: StopFlag) -> str:
    """Returns a sentence for the user. `target` comes from `destination_in`."""
    folders, before = service.folders, service.settings.preferences.models_folder
    with claim_for_move(folders):
        _settle(service)
        move = Move(str(folders.models_at(before)), str(target))
        try:
            _copy(service, move, report, stop)
            service.settings.change(models_folder="" if target == folders.models else str(target))
            service.save()
        except Exception:
            service.settings.change(models_folder=before)
            move.remove_copies()
            folders.move_journal.unlink(missing_ok=True)
            raise
        report("Removing the old copies", 1)
        return _complete(service, move)


def settle_interrupted_move(service: ChatService) -> str:
    """Completes or undoes a move that the app did not live to finish, and says which."""
    with claim_for_move(service.folders):
        return _settle(service)


def _settle(service: ChatService) -> str:
    folders, outcome = service.folders, ""
    if move := Move.read(folders.move_journal):
        if folders.models_at(service.settings.preferences.models_folder) == Path(move.target):
            return _complete(service, move)
        move.remove_copies()
        outcome = f"Moving the models was interrupted, so they are still in {move.source}."
    folders.move_journal.unlink(missing_ok=True)
    return outcome


def _copy(service: ChatService, move: Move, report: Report, stop: StopFlag) -> None:
    def wait_while(is_busy: Callable[[], bool], what: str) -> None:
        while is_busy():
            report(f"Waiting for {what} to finish", 0)
            stop.wait(_SECONDS_BETWEEN_LOOKS)
            stop.check()

    def report_bytes(done: int, total: int) -> None:
        report(f"{format_bytes(done)} of {format_bytes(total)}", done / total)

    # From here on, no download or conversion begins.
    move.write(service.folders.move_journal)
    while True:
        wait_while(lambda: is_in_use(Path(move.source)), "a download or conversion")
        move.copy(service.folders.move_journal, report_bytes, stop)
        wait_while(lambda: not service.pool.is_idle, "the model’s work")
        stop.check()
        if move.is_copied() and not is_in_use(Path(move.source)):
            return


def _complete(service: ChatService, move: Move) -> str:
    roots = (Path(move.source), Path(move.source).resolve())

    def new_path(path: str) -> str:
        root = next((root for root in roots if Path(path).is_relative_to(root)), None)
        return str(move.target / Path(path).relative_to(root)) if root else path

    try:
        service.repoint_models(new_path)
    except StorageError as error:
        return f"The models are in both folders for now, and the next start finishes the move. {error}"
    # Windows cannot delete a file that is mapped, and elsewhere its space would not be freed.
    for path in service.pool.loaded | service.pool.loading:
        if new_path(path) != path:
            service.pool.unload(path)
    left = move.remove_originals()
    service.folders.move_journal.unlink(missing_ok=True)
    remark = f" {counted(left, 'file')} could not be removed from {move.source}." if left else ""
    return f"The models are now in {move.target}.{remark}"
