"""The engine's front door. One thread owns an Engine and calls it; events go to `emit`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from desktopchat.core.errors import ContextOverflow
from desktopchat.core.events import Emit, Previewed, Request, Surveyed, Unloaded
from desktopchat.core.stopping import StopFlag
from desktopchat.core.tokens import Trace
from desktopchat.engine import devices
from desktopchat.engine.context import Context, common_prefix
from desktopchat.engine.generation import Generation, checkpoint_positions
from desktopchat.engine.loading import LoadedModel, load
from desktopchat.library import crashes
from desktopchat.library.model_file import describe, identity_of
from desktopchat.library.verdicts import Verdicts
from desktopchat.paths import Folders
from desktopchat.prompt.encoding import Prompt
from desktopchat.prompt.sandbox import Sandbox
from desktopchat.store.contexts import ContextCache

# Less than this is quick to read again, and not worth writing a whole context for.
_WORTH_SAVING_TOKENS = 256
_PLACEHOLDER = "…"


class Engine:
    def __init__(self, folders: Folders, contexts: ContextCache) -> None:
        self._folders = folders
        self._contexts = contexts
        self._verdicts = Verdicts(folders.cache)
        self._sandbox = Sandbox()
        self._loaded: LoadedModel | None = None
        # The chat whose tokens the context holds.
        self._owner = ""

    def has_loaded(self, request: Request) -> bool:
        if not self._loaded or (self._loaded.report.path, self._loaded.report.hardware) != (
            request.chat.model,
            request.hardware,
        ):
            return False
        try:
            # A fine-tuner overwrites the same file again and again.
            return identity_of(Path(request.chat.model)) == self._loaded.model.file.identity
        except OSError:
            return False

    def load(self, request: Request, emit: Emit, stop: StopFlag) -> LoadedModel:
        """Loads the request's model unless it is there already, and reports it and its check."""
        path = request.chat.model
        if self._loaded is None or not self.has_loaded(request):
            file = describe(Path(path))
            self.unload(emit)
            with crashes.running(self._folders.running, path):
                self._loaded = load(path, file, request.hardware, self._verdicts, self._sandbox, emit, stop)
        emit(self._loaded.report)
        emit(self._loaded.model.formatter_for(request).report(request.settings))
        return self._loaded

    def preview(self, request: Request, emit: Emit, stop: StopFlag) -> Prompt:
        """Reports the prompt for a request. An empty last message stands for one that is yet to be typed."""
        model = self.load(request, emit, stop).model
        last = request.messages[-1]
        if is_empty := not last.full_text.strip():
            request = replace(request, messages=(*request.messages[:-1], replace(last, content=_PLACEHOLDER)))
        costs = tuple(model.count_tokens(attachment.text) for attachment in last.attachments)
        try:
            prompt, dropped = model.prompt_for(model.formatter_for(request), request)
        except ContextOverflow as overflow:
            emit(Previewed(Trace(), overflow.needed, overflow.size, 0, costs))
            return Prompt()
        tokens = prompt.last_user_text().start if is_empty else len(prompt.ids)
        trace = Trace.of(model.vocabulary, prompt.ids, bytes(prompt.origins))
        emit(Previewed(trace, tokens, model.context_size, dropped, costs))
        return prompt

    def read_ahead(self, request: Request, emit: Emit, stop: StopFlag, keep_going: Callable[[], bool]) -> None:
        """Previews a request, then computes as much of its prompt as is already certain."""
        prompt = self.preview(request, emit, stop)
        has_draft = bool(request.messages[-1].full_text.strip())
        ids = prompt.ids[: -1 if has_draft else prompt.last_user_text().start]
        if not ids or not keep_going():
            return
        with crashes.running(self._folders.running, request.chat.model):
            context = self._context_for(request.chat.id, stop)
            if (matched := common_prefix(context.tokens, ids)) < len(ids):
                context.rewind(matched)
                context.read(ids, checkpoint_positions(prompt), keep_going, want_logits=False)

    def reply(self, request: Request, emit: Emit, stop: StopFlag, speculate: bool = True) -> None:
        model = self.load(request, emit, stop).model
        generation = Generation(model, model.formatter_for(request), request, emit, speculate)
        with crashes.running(self._folders.running, request.chat.model):
            generation.run(self._context_for(request.chat.id, stop))

    def survey(self, emit: Emit) -> None:
        emit(Surveyed(devices.survey()))

    def save_if_worthwhile(self) -> None:
        context = self._loaded.context if self._loaded else None
        if context and context.unsaved_tokens >= max(_WORTH_SAVING_TOKENS, len(context.tokens) // 10):
            self._save()

    def unload(self, emit: Emit) -> None:
        if self._loaded:
            self._save()
            self._loaded.close()
            self._loaded, self._owner = None, ""
            emit(Unloaded())

    def close(self) -> None:
        self._sandbox.close()
        self.unload(lambda _event: None)

    def _context_for(self, chat_id: str, stop: StopFlag) -> Context:
        assert self._loaded
        context = self._loaded.context
        if chat_id != self._owner:
            # No chat borrows another's prefix: even equal tokens give slightly different values in other batches.
            saved = self._contexts.get(chat_id, self._loaded.cache_key)
            self._save()
            context.clear()
            self._owner = chat_id
            if saved:
                context.restore(saved)
        context.obey(stop)
        return context

    def _save(self) -> None:
        assert self._loaded
        context = self._loaded.context
        if context.tokens and context.unsaved_tokens and self._contexts.accepts(self._owner, context.snapshot_bytes()):
            # There may be no memory for a copy, and it is only a cache.
            with suppress(OSError):
                self._contexts.put(self._owner, self._loaded.cache_key, context.snapshot())
