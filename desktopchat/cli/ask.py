import json
import signal
import sys
from argparse import Namespace
from contextlib import closing, suppress
from dataclasses import fields, replace
from typing import Any

from desktopchat.cli.inspect import check_thinking, print_findings, read_input
from desktopchat.core.chat import Chat, Message, Stop, StopReason
from desktopchat.core.errors import AppError, Cancelled, StorageError
from desktopchat.core.events import Checked, Event, Finished, Loaded, Request, Started, Wrote
from desktopchat.core.files import read_text
from desktopchat.core.settings import Hardware, ModelSettings, Sampling
from desktopchat.core.stopping import StopFlag
from desktopchat.engine.engine import Engine
from desktopchat.paths import Folders
from desktopchat.prompt import catalogue
from desktopchat.store.chats import ChatStore
from desktopchat.store.contexts import ContextCache
from desktopchat.store.database import Database
from desktopchat.store.open_chat import OpenChat
from desktopchat.store.settings import SettingsStore

_SECONDS_TO_SAVE_CONTEXT = 0.7


def ask(arguments: Namespace, folders: Folders) -> int:
    text = read_input() if arguments.message == "-" else arguments.message
    if not text.strip():
        raise AppError("The message is empty.")
    with closing(Database(folders.database)) as database:
        store, settings_store = ChatStore(database), SettingsStore(database)
        preferences = settings_store.preferences()
        chat = OpenChat(store, *store.load(arguments.chat)) if arguments.chat else OpenChat(store, Chat())
        if not (model := str(arguments.model or chat.chat.model or preferences.last_model)):
            raise AppError("No model has been chosen: give one with --model.")
        settings = settings_store.for_model(model)
        chat.change(model=model, **_changes(arguments, chat.chat, settings))
        message = Message("user", text, parent=chat.chat.leaf)
        message.check_size()
        chat.add(message)
        request = Request(chat.chat, settings, tuple(chat.branch()))
        chat.begin_reply(message.id)

        stop = StopFlag()
        signal.signal(signal.SIGINT, lambda *_: stop.set())
        turn = _Turn(chat, arguments)
        contexts = ContextCache(folders.contexts, preferences)
        try:
            with closing(Engine(folders, contexts)) as engine:
                engine.reply(request, turn.on_event, stop, preferences.speculate)
        finally:
            contexts.close(_SECONDS_TO_SAVE_CONTEXT)
        if arguments.json:
            print(json.dumps(turn.summary(), ensure_ascii=False))
        chat.commit()
    if turn.stop.reason is StopReason.ERROR:
        raise AppError(turn.stop.text)
    if turn.stop.reason is StopReason.CANCELLED:
        raise Cancelled
    return 0


def _given(arguments: Namespace, kind: type) -> dict[str, Any]:
    values = {field.name: getattr(arguments, field.name, None) for field in fields(kind)}
    return {name: value for name, value in values.items() if value is not None}


def _changes(arguments: Namespace, chat: Chat, settings: ModelSettings) -> dict[str, Any]:
    system = read_text(arguments.system_file).strip() if arguments.system_file else arguments.system
    hardware = _given(arguments, Hardware)
    changes = {
        "system_prompt": settings.system_prompt if system is None and not arguments.chat else system,
        "sampling": replace(chat.sampling, **_given(arguments, Sampling)),
        "hardware": replace(chat.hardware or settings.hardware, **hardware) if hardware else None,
        "template": arguments.template and catalogue.from_name_or_file(arguments.template, settings),
        "stop_texts": arguments.stop and tuple(arguments.stop),
        "grammar": arguments.grammar and read_text(arguments.grammar),
        "thinking": arguments.thinking,
        "raw": arguments.raw,
        "turn_limit": arguments.turns,
    }
    if arguments.grammar and not changes["grammar"].strip():
        raise AppError(f"The grammar {arguments.grammar.name} is empty.")
    return {name: value for name, value in changes.items() if value is not None}


class _Turn:
    def __init__(self, chat: OpenChat, arguments: Namespace) -> None:
        self._chat = chat
        self._arguments = arguments
        self._printed = ""
        self._loaded: Loaded | None = None
        self._checked: Checked | None = None
        self._reply_ids: list[str] = []
        self.stop = Stop(StopReason.INTERRUPTED)

    def on_event(self, event: Event) -> None:
        if isinstance(event, Loaded):
            self._loaded = event
        elif isinstance(event, Checked):
            self._checked = event
            check_thinking(self._arguments.thinking, event)
        elif isinstance(event, Started):
            self._chat.record(event)
            assert self._chat.live_id
            self._reply_ids.append(self._chat.live_id)
            self._printed = ""
            # The first commit: a request that was refused leaves nothing behind.
            self._chat.commit()
            if len(self._reply_ids) == 1:
                self._print_notes()
        elif isinstance(event, Wrote):
            self._chat.record(event)
            self._print(f"{event.speaker}: {event.content}" if event.speaker and event.content else event.content)
            if self._chat.commit_is_due:
                # The last commit reports a full disk; the answer is still wanted.
                with suppress(StorageError):
                    self._chat.commit()
        elif isinstance(event, Finished):
            self._chat.record(event)
            self.stop = event.stop
            self._print(self._printed + "\n")

    def _print_notes(self) -> None:
        assert self._loaded and self._checked
        if self._loaded.fell_short:
            print(self._loaded.note, file=sys.stderr)
        if not self._chat.chat.raw:
            print_findings(self._checked)
        elif self._arguments.system or self._arguments.system_file:
            print("A raw prompt has no place for a system prompt, so it is not used.", file=sys.stderr)

    def _print(self, text: str) -> None:
        if not self._arguments.json:
            # What looked like the answer may have turned out to be reasoning.
            print(
                text.removeprefix(self._printed) if text.startswith(self._printed) else f"\n{text}", end="", flush=True
            )
        self._printed = text

    def summary(self) -> dict[str, Any]:
        messages = [self._chat.tree[message_id] for message_id in self._reply_ids]
        first, last, trace = messages[0].reply, messages[-1].reply, self._chat.live_trace
        assert first and last and self._loaded
        return {
            "chat": self._chat.chat.id,
            "text": "\n\n".join(message.content for message in messages),
            "reasoning": "\n\n".join(message.reasoning for message in messages if message.reasoning),
            "prompt_ids": trace.ids[: first.prompt_tokens],
            "reply_ids": trace.ids[first.prompt_tokens :],
            "generated": trace.mixed(first.prompt_tokens),
            "stop": {"reason": self.stop.reason, "token": self.stop.token},
            "reused_tokens": first.reused_tokens,
            "dropped_messages": first.dropped_messages,
            "gpu_layers": self._loaded.gpu_layers,
            "seconds": {
                "load": self._loaded.seconds,
                "first_token": last.timings.first_token,
                "generate": last.timings.generate,
            },
            "seed": first.sampling.seed,
            "template": first.template,
            "backend": self._loaded.backend,
            "context_size": first.context_size,
            "turns": [{"speaker": message.speaker, "text": message.content} for message in messages],
        }
