"""Commands that move chats in and out."""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from desktopchat.core.errors import AppError
from desktopchat.core.stopping import StopFlag
from desktopchat.core.tree import WholeChat
from desktopchat.exchange.exporting import FORMATS, load_chats, write_file
from desktopchat.exchange.importing import import_files
from desktopchat.paths import Folders
from desktopchat.store.chats import ChatStore
from desktopchat.store.database import Database

_MOST_PROBLEMS_SHOWN = 50


def export(arguments: Namespace, folders: Folders) -> int:
    form = FORMATS[arguments.format]
    problems: list[str] = []
    with closing(Database(folders.database)) as database:
        store = ChatStore(database)
        if missing := next((chat_id for chat_id in arguments.chats if not store.exists(chat_id)), None):
            raise AppError(f"There is no chat with the id {missing}.")
        chats = load_chats(store, arguments.chats, form, problems)
        if form.write is None:
            _export_pdf(chats, arguments.output, folders)
        elif arguments.output and str(arguments.output) != "-":
            write_file(arguments.output, form.write(chats))
        else:
            sys.stdout.writelines(form.write(chats))
    for problem in problems:
        print(problem, file=sys.stderr)
    return int(bool(problems))


def _export_pdf(chats: Iterable[WholeChat], output: Path | None, folders: Folders) -> None:
    from desktopchat.ui.pdf import ensure_application, write_pdf

    if not output and sys.stdout.isatty():
        raise AppError("A PDF cannot be shown in a terminal: give a file with --output.")
    ensure_application()
    if output:
        write_pdf(output, chats)
        return
    with tempfile.TemporaryDirectory(dir=folders.cache) as folder:
        write_pdf(path := Path(folder, "chats.pdf"), chats)
        sys.stdout.buffer.write(path.read_bytes())


def import_chats(arguments: Namespace, folders: Folders) -> int:
    with closing(Database(folders.database)) as database:
        report = import_files(ChatStore(database), arguments.files, lambda _fraction: None, StopFlag())
    for problem in report.problems[:_MOST_PROBLEMS_SHOWN]:
        print(problem, file=sys.stderr)
    if report.total:
        print(report)
    return int(bool(report.problems))


def list_chats(_arguments: Namespace, folders: Folders) -> int:
    with closing(Database(folders.database)) as database:
        for summary in ChatStore(database).summaries():
            print(summary.id, "".join(filter(str.isprintable, summary.title)))
    return 0
