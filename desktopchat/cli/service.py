"""The chat service, for the length of one command."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from desktopchat.chat.changes import Change, Repaired, Trouble
from desktopchat.chat.service import ChatService
from desktopchat.paths import Folders

_SECONDS_TO_SAVE_CONTEXT = 30


def _print_news(change: Change) -> None:
    if isinstance(change, Repaired | Trouble):
        print(change.report if isinstance(change, Repaired) else change.message, file=sys.stderr)


@contextmanager
def chat_service(folders: Folders) -> Iterator[ChatService]:
    service = ChatService(folders, _print_news)
    try:
        service.upkeep.check_if_quick()
        yield service
    finally:
        service.close(_SECONDS_TO_SAVE_CONTEXT)
