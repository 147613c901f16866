"""Holds chats with the real engine, without a window."""

from dataclasses import dataclass, replace

from desktopchat.core.chat import Chat, Message
from desktopchat.core.events import Finished, Loaded, Opening, Request, Started, Wrote
from desktopchat.core.settings import ModelSettings, Preferences, Sampling
from desktopchat.core.stopping import StopFlag
from desktopchat.engine.engine import Engine
from desktopchat.store.chats import ChatStore
from desktopchat.store.contexts import ContextCache
from desktopchat.store.database import Database
from desktopchat.store.open_chat import OpenChat

GREEDY = Sampling(temperature=0, max_tokens=40)


@dataclass
class Result:
    message: Message
    trace: object
    events: list

    @property
    def reply(self):
        return self.message.reply

    @property
    def prompt_ids(self):
        return self.trace.ids[: self.trace.prompt_length]

    @property
    def shown(self):
        """Every text that was on screen along the way."""
        return [event.content for event in self.events if isinstance(event, Wrote)]

    @property
    def loaded(self):
        return next(event for event in self.events if isinstance(event, Loaded))


class Driver:
    def __init__(self, folders, preferences=None):
        self.folders = folders
        self.preferences = preferences or Preferences()
        self.settings = ModelSettings()
        self.store = ChatStore(Database(folders.database))
        self._start()

    def _start(self):
        self.contexts = ContextCache(self.folders.contexts, self.preferences)
        self.engine = Engine(self.folders, self.contexts)

    def shut_down(self):
        self.engine.close()
        self.contexts.close(30)

    def restart(self):
        self.shut_down()
        self._start()

    def close(self):
        self.shut_down()
        self.store.database.close()

    def chat(self, model, sampling=GREEDY, **fields):
        return OpenChat(self.store, Chat(model=str(model), sampling=sampling, **fields))

    def ask(self, model, text="Hi", **fields):
        return self.send(self.chat(model, **fields), text)

    def send(self, chat, text, **options):
        chat.add(Message("user", text, parent=chat.chat.leaf))
        return self.reply(chat, **options)

    def reply(self, chat, opening=None, stop_when=lambda event: False, speculate=True):
        request = Request(chat.chat, self.settings, tuple(chat.branch()), opening or Opening())
        events, stop = [], StopFlag()

        def on_event(event):
            events.append(event)
            if isinstance(event, Started | Wrote | Finished):
                chat.record(event)
            if stop_when(event):
                stop.set()

        chat.begin_reply(chat.chat.leaf)
        self.engine.reply(request, on_event, stop, speculate)
        chat.commit()
        return Result(chat.tree[chat.chat.leaf], chat.live_trace, events)

    def cold(self, chat, **options):
        """The last reply of `chat` again, in a chat with nothing cached."""
        twin = OpenChat(self.store, replace(chat.chat, id=Chat().id, leaf=None))
        for message in chat.branch()[:-1]:
            twin.add(message)
        return self.reply(twin, speculate=False, **options)

    def read_ahead(self, chat, draft="", keep_going=lambda: True):
        request = Request(chat.chat, self.settings, (*chat.branch(), Message("user", draft)))
        self.engine.read_ahead(request, lambda event: None, StopFlag(), keep_going)
