"""One chat in the window, and everything that the user can do in it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from PySide6.QtCore import QObject, QTimer, Signal

from desktopchat.core.chat import Chat, Message, Stop, StopReason, last_generated
from desktopchat.core.errors import AppError, ContextOverflow, StorageError
from desktopchat.core.events import Event, Finished, Loading, Opening, Reading, Request, Started, Wrote
from desktopchat.core.settings import Hardware, ModelSettings
from desktopchat.core.tokens import Origin, Trace
from desktopchat.core.tree import MessageTree
from desktopchat.store.open_chat import SECONDS_BETWEEN_COMMITS, OpenChat
from desktopchat.viewmodels.outlook import Outlook
from desktopchat.viewmodels.services import Services
from desktopchat.viewmodels.worker import Job, Work

# Some steps of the engine cannot be interrupted. After this long, the reply ends without it.
_STOP_GRACE_MS = 120
_PROMPT_FIELDS = {"draft", "draft_attachments", "system_prompt", "thinking", "raw", "template", "hardware", "sampling"}
_CONTINUABLE = {StopReason.LENGTH, StopReason.CONTEXT, StopReason.CANCELLED, StopReason.INTERRUPTED, StopReason.ERROR}


class Conversation(QObject):
    chat_changed = Signal()
    branch_changed = Signal()
    # The reply that is being written has grown, or its progress has changed.
    reply_changed = Signal()
    reply_ended = Signal(object)
    problem_changed = Signal()

    def __init__(self, services: Services, stored: OpenChat, parent: QObject) -> None:
        super().__init__(parent)
        self.services = services
        self._stored = stored
        self._job: Job | None = None
        self._on_overflow: Callable[[], None] | None = None
        self._save_timer = QTimer(self, singleShot=True, interval=int(SECONDS_BETWEEN_COMMITS * 1000))
        self._save_timer.timeout.connect(self.save)
        self._stop_timer = QTimer(self, singleShot=True, interval=_STOP_GRACE_MS)
        self._stop_timer.timeout.connect(lambda: self._end(None))
        self.is_shown = False
        self.branch = stored.branch()
        self.progress: Loading | Reading | None = None
        # Why the last thing that the user tried was refused, and why the chat is not saved.
        self.refusal = ""
        self.save_problem = ""
        self.outlook = Outlook(
            services, lambda: self.next_request() if self.is_shown and not self.is_busy else None, self
        )
        self.outlook.set_model(self.chat.model)
        services.settings.model_changed.connect(self._on_model_settings)
        services.library.deleted.connect(self._on_model_deleted)

    @property
    def chat(self) -> Chat:
        return self._stored.chat

    @property
    def tree(self) -> MessageTree:
        return self._stored.tree

    @property
    def live_id(self) -> str | None:
        return self._stored.live_id

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    @property
    def is_blank(self) -> bool:
        return not (len(self.tree) or self.chat.draft or self.chat.draft_attachments or self.chat.title)

    @property
    def model_settings(self) -> ModelSettings:
        return self.services.settings.for_model(self.chat.model)

    @property
    def hardware(self) -> Hardware:
        return self.chat.hardware or self.model_settings.hardware

    @property
    def dropped_messages(self) -> int:
        """How many messages at the start of the branch the last reply could not see."""
        return last_generated(self.branch).dropped_messages

    def context_use(self) -> tuple[int, int]:
        """Tokens used and available: by the next prompt if that is known, or else by the last reply."""
        if preview := self.outlook.preview:
            return preview.tokens, preview.context_size
        reply = last_generated(self.branch)
        return reply.prompt_tokens - reply.opening_tokens + len(reply.token_ids), reply.context_size

    def next_request(self) -> Request:
        return Request(self.chat, self.model_settings, (*self.branch, self._draft_message()))

    def trace(self, message_id: str) -> Trace:
        try:
            return self._stored.trace(message_id)
        except StorageError as error:
            self.refuse(str(error))
            return Trace()

    def can_continue(self, message: Message) -> bool:
        reply = message.reply
        return bool(reply and reply.token_ids and reply.stop.reason in _CONTINUABLE and message.id == self.chat.leaf)

    def change(self, **fields: Any) -> None:
        if all(getattr(self.chat, name) == value for name, value in fields.items()):
            return
        self._stored.change(**fields)
        self._save_soon()
        self.refuse("")
        if _PROMPT_FIELDS & fields.keys():
            self.outlook.refresh(may_load=True)
        self.chat_changed.emit()
        if "raw" in fields:
            self.branch_changed.emit()

    def choose_model(self, path: str) -> None:
        if path != self.chat.model:
            # A chat that has not begun takes the new model's default system prompt, unless one was typed.
            untouched = not len(self.tree) and self.chat.system_prompt == self.model_settings.system_prompt
            system = self.services.settings.for_model(path).system_prompt if untouched else self.chat.system_prompt
            self.outlook.set_model(path)
            self.change(model=path, system_prompt=system, template=None, hardware=None)
        self.services.settings.change(last_model=path)
        self.outlook.try_again()

    def change_model_settings(self, **fields: Any) -> None:
        """What is chosen for the model also replaces this chat's own choice from the command line."""
        self.services.settings.change_model(self.chat.model, **fields)
        self.change(**{name: None for name in ("template", "hardware") if name in fields})

    def refuse(self, reason: str) -> None:
        if reason != self.refusal:
            self.refusal = reason
            self.problem_changed.emit()

    def send(self, opening: str = "") -> bool:
        message, before = self._draft_message(), self.chat
        if self.is_busy or not message.full_text.strip():
            return False

        def take_back() -> None:
            self._stored.remove(message.id)
            draft = "\n".join(filter(None, (before.draft, self.chat.draft)))
            attachments = before.draft_attachments + self.chat.draft_attachments
            self._stored.change(draft=draft, draft_attachments=attachments, title=before.title, leaf=before.leaf)

        if not self._may_generate(message):
            return False
        self._stored.add(message)
        self._stored.change(draft="", draft_attachments=())
        return self._generate(message.id, Opening(text=opening), take_back)

    def edit(self, message_id: str, text: str) -> bool:
        """The edit is a new branch. The model answers it if it is the user's."""
        old = self.tree[message_id]
        new = Message(old.role, text, old.reasoning, old.parent, speaker=old.speaker, attachments=old.attachments)
        answers = new.role == "user" and bool(self.chat.model)
        if self.is_busy or not new.full_text.strip() or (answers and not self._may_generate(new)):
            return False
        self._stored.add(new)
        if answers:
            self._generate(new.id, Opening())
        else:
            self._after_rearranging()
        return True

    def retry(self, message_id: str, opening: Opening | None = None) -> bool:
        """Writes another reply beside this one, or below this message if it is the user's."""
        message = self.tree[message_id]
        if not self._may_generate():
            return False
        parent = message.parent if message.role == "assistant" else message.id
        if parent is None:
            self.refuse("There is no message before this one to reply to.")
            return False
        if message.reply and not (message.reply.token_ids or message.content or self.tree.children(message.id)):
            self._stored.remove(message.id)
        return self._generate(parent, opening or Opening())

    def retry_with(self, message_id: str, model: str) -> None:
        self.choose_model(model)
        self.retry(message_id)

    def continue_reply(self, message_id: str) -> None:
        if self._may_generate():
            parent = self.tree[message_id].parent
            self._generate(parent, Opening(self._generated(message_id, None)), continued=message_id)

    def branch_at(self, message_id: str, position: int | None, token: int | None = None) -> None:
        """A new reply that is this one up to `position` in its trace, then `token`, then whatever follows from that."""
        opening, trace = self._generated(message_id, position), self.trace(message_id)
        if token is not None and position is not None and (odds := trace.odds_at(position)):
            chance = odds.likeliest_probabilities[odds.likeliest_ids.index(token)]
            opening.extend(Trace([token], bytearray([Origin.GENERATED]), {}, [odds._replace(probability=chance)]))
        self.retry(message_id, Opening(opening))

    def stop(self) -> None:
        if self._job and not self._job.stop.is_set():
            self._job.stop.set()
            self.services.worker.stop_reading_ahead()
            self._stop_timer.start()

    def show_message(self, message_id: str) -> None:
        """Switches to a branch that has this message."""
        if message_id in self.tree and not self.is_busy and all(message.id != message_id for message in self.branch):
            self._stored.change(leaf=self.tree.newest_leaf(message_id))
            self._after_rearranging()

    def delete_message(self, message_id: str) -> Callable[[], None]:
        """Returns what undoes it."""
        message, trace, leaf = self.tree[message_id], self.trace(message_id), self.chat.leaf
        children = [child.id for child in self.tree.children(message_id)]
        self._stored.remove(message_id)
        self._after_rearranging()

        def undo() -> None:
            self._stored.put(message if message.parent in self.tree else replace(message, parent=None))
            self._stored.set_trace(message_id, trace)
            for child in filter(self.tree.__contains__, children):
                self._stored.put(replace(self.tree[child], parent=message_id))
            if leaf in self.tree and not self.is_busy:
                self._stored.change(leaf=self.tree.newest_leaf(leaf))
            self._after_rearranging()

        return undo

    def save(self) -> bool:
        self._save_timer.stop()
        try:
            self._stored.commit()
            problem = ""
        except StorageError as error:
            problem = str(error)
        if problem != self.save_problem:
            self.save_problem = problem
            self.problem_changed.emit()
        return not problem

    def close(self) -> None:
        if self._job:
            self._job.stop.set()
            self._end(None)
        self.outlook.close()
        self.save()

    def _save_soon(self) -> None:
        if not self._save_timer.isActive():
            self._save_timer.start()

    def _draft_message(self) -> Message:
        return Message("user", self.chat.draft, parent=self.chat.leaf, attachments=self.chat.draft_attachments)

    def _generated(self, message_id: str, end: int | None) -> Trace:
        trace = self.trace(message_id)
        span = slice(trace.prompt_length, end)
        return Trace(trace.ids[span], trace.origins[span], dict(trace.spellings), trace.odds[: len(trace.ids[span])])

    def _may_generate(self, message: Message | None = None) -> bool:
        try:
            if not self.chat.model:
                raise AppError("Choose a model first.")
            if message:
                message.check_size()
        except AppError as error:
            self.refuse(str(error))
            return False
        return not self.is_busy

    def _generate(
        self, parent: str | None, opening: Opening, take_back: Callable[[], None] | None = None, continued: str = ""
    ) -> bool:
        if not self.save() and take_back:
            take_back()
            return False
        request = Request(self.chat, self.model_settings, tuple(self.tree.branch(parent)), opening)
        if continued:
            self._stored.resume_reply(continued)
        else:
            self._stored.begin_reply(parent)
        self.services.library.trust_again(self.chat.model)
        self.outlook.rest()
        self.refuse("")
        self._on_overflow, self.progress = take_back, None

        def on_event(event: Event) -> None:
            if job is self._job:
                self._record(event)

        def on_end(error: AppError | None) -> None:
            if job is self._job:
                self._end(error)

        speculate = self.services.settings.preferences.speculate
        job = self._job = self.services.worker.submit(Job(Work.REPLY, request, on_event, on_end, speculate=speculate))
        self._publish()
        return True

    def _record(self, event: Event) -> None:
        if isinstance(event, Loading | Reading):
            self.progress = event
        elif isinstance(event, Started | Wrote | Finished):
            self._stored.record(event)
            self.progress = None
            if not isinstance(event, Wrote):
                self._publish()
                return
            self._save_soon()
            self.branch[-1] = self.tree[self.branch[-1].id]
        else:
            self.outlook.note(event)
            return
        self.reply_changed.emit()

    def _end(self, error: AppError | None) -> None:
        stopped = bool(self._job and self._job.stop.is_set())
        self._job, self.progress = None, None
        self._stop_timer.stop()
        live = self.tree[self.live_id] if self.live_id else None
        has_text = bool(live and live.reply and live.reply.token_ids)
        if live and error and (has_text or (self._on_overflow and isinstance(error, ContextOverflow))):
            # Nothing was generated: the reply that was to be continued stays as it is, and a new message goes back.
            self._stored.live_id = None
            if self._on_overflow and not has_text:
                self._stored.remove(live.id)
                self._on_overflow()
            self.refuse(str(error))
        else:
            self._stored.end_reply(Stop(StopReason.ERROR, text=str(error)) if error else Stop(StopReason.CANCELLED))
        self._publish()
        # After Stop, the machine goes quiet until the user types again.
        if not error or isinstance(error, ContextOverflow):
            self.outlook.refresh(may_read=not stopped, delay_ms=0)
        self.reply_ended.emit(self.branch[-1] if self.branch and not self.refusal else None)

    def _publish(self) -> None:
        self.branch = self._stored.branch()
        self.outlook.preview = None
        self.save()
        self.chat_changed.emit()
        self.branch_changed.emit()

    def _after_rearranging(self) -> None:
        self._publish()
        self.outlook.refresh()

    def _on_model_settings(self, path: str) -> None:
        if path == self.chat.model and self.is_shown:
            self.outlook.problem = None
            self.outlook.refresh(may_load=True)
            self.chat_changed.emit()

    def _on_model_deleted(self, path: str) -> None:
        if path == self.chat.model:
            self.outlook.set_model(path)
