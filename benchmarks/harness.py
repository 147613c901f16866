import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

from PySide6.QtCore import QCoreApplication, QEvent, QEventLoop, QTimer

from desktopchat import app
from desktopchat.paths import Folders

application = cache(app.Application)


def prose(characters, start=0):
    """English that every Python has: its own reference manual."""
    return " ".join(" ".join(topics.values()).split())[start : start + characters]


def report(name, value, target=""):
    print(f"{name:<62}{value:<48}{target}", flush=True)


def report_ratio(name, pairs, unit, target=""):
    """Each pair is our figure and the other's, from runs next to each other."""
    ratios, (ours, theirs) = sorted(ours / theirs for ours, theirs in pairs), map(median, zip(*pairs, strict=True))
    spread = f"{median(ratios):.2f}x ({ratios[0]:.2f}-{ratios[-1]:.2f})"
    report(name, f"{spread}; {ours:.3g} against {theirs:.3g} {unit}", target)


@contextmanager
def scratch_folders():
    with tempfile.TemporaryDirectory() as home:
        yield Folders.under(Path(home)).create()


def wait(condition, poll_ms=2):
    loop, timer = QEventLoop(), QTimer(interval=poll_ms)
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start()
    if not condition():
        loop.exec()
    timer.stop()


def pause(seconds):
    end = time.perf_counter() + seconds
    wait(lambda: time.perf_counter() >= end, 20)


def memory_mib(process):
    """With its helpers."""
    return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]) / 2**20


class Session:
    """The real window, on a real event loop."""

    def __init__(self, folders, model=None):
        application()
        self.window = app.open_window(folders, model)
        self.workspace, self.page, self.services = (
            self.window.workspace,
            self.window.page,
            self.window.workspace.services,
        )
        wait(self.window.windowHandle().isExposed)
        pause(0.1)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.window.close()
        self.services.close()
        self.window.deleteLater()
        self.services.deleteLater()
        QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)

    @property
    def chat(self):
        return self.workspace.current

    def settle(self):
        service = self.services.chats
        pause(0.1)
        wait(
            lambda: (
                self.chat.preview.is_settled
                and service.pool.is_idle
                and not (self.services.tasks.running or service.upkeep.is_starting)
            ),
            50,
        )

    def type(self, text):
        self.page.composer.box.insertPlainText(text)

    def type_slowly(self, text):
        """At 80 words a minute."""
        for character in text:
            self.type(character)
            pause(0.15)

    def send(self, prefill=""):
        """Presses Enter and waits for the whole reply. Returns the seconds until its first token reached the window."""
        chat, loop, arrivals = self.chat, QEventLoop(), []

        def note_first_token():
            if not arrivals and chat.branch[-1].reply.timings.first_token:
                arrivals.append(time.perf_counter())

        for signal in (chat.reply_changed, chat.branch_changed):
            signal.connect(note_first_token)
        chat.reply_ended.connect(loop.quit)
        chat.change_unsent(prefill=prefill)
        began = time.perf_counter()
        self.page.composer.send()
        loop.exec()
        for signal in (chat.reply_changed, chat.branch_changed):
            signal.disconnect(note_first_token)
        return arrivals[0] - began


class Stalls:
    """The longest time for which the UI thread did not come back to its event loop."""

    def __enter__(self):
        self.longest, self._last = 0, time.perf_counter()
        self._timer = QTimer(interval=5)
        self._timer.timeout.connect(self._tick)
        self._timer.start()
        return self

    def __exit__(self, *error):
        self._timer.stop()

    def _tick(self):
        now = time.perf_counter()
        self.longest, self._last = max(self.longest, now - self._last), now
