"""Uses the real window, the real engine and a scratch folder, and writes down what happened."""

import os
import platform
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QEventLoop, qVersion

from desktopchat import __version__, app
from desktopchat.core.errors import AppError
from desktopchat.core.units import format_bytes
from desktopchat.exchange.attachments import read_attachment
from desktopchat.exchange.exporting import FORMATS
from desktopchat.paths import Folders
from desktopchat.prompt import catalogue
from desktopchat.selftest.tiny_model import write_speaking_model
from desktopchat.ui.pdf import write_pdf
from desktopchat.ui.window import MainWindow

_SCRIPT = ("Pelican: ", "$x^2$\n\n", "```python\n", "def works(): pass\n", "```")
_SECONDS = 300


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise AppError(problem)


class _Checks:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._application = app.Application()
        self._window: MainWindow | None = None

    @property
    def window(self) -> MainWindow:
        if self._window is None:
            raise AppError("There is no window.")
        return self._window

    def steps(self) -> dict[str, Callable[[], str]]:
        return {
            "window": self._open,
            "backends": self._backends,
            "generate": self._generate,
            "render": self._render,
            "export": self._export,
            "downloader": self._downloader,
        }

    def close(self) -> None:
        if self._window:
            self._window.close()
            self._window.workspace.services.close()

    def _wait(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _SECONDS
        while not condition():
            _require(time.monotonic() < deadline, f"Gave up waiting for {what}.")
            self._application.processEvents(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
            time.sleep(0.01)

    def _open(self) -> str:
        self._window = app.open_window(Folders.under(self._scratch).create())
        self._wait(self.window.windowHandle().isExposed, "the window")
        return f"Qt {qVersion()} on {self._application.platformName()}, at {self.window.devicePixelRatioF():.0%}"

    def _backends(self) -> str:
        machine = self.window.workspace.services.chats.pool.survey()
        gpus = [f"{gpu.backend}: {gpu.description}, {format_bytes(gpu.free)} free" for gpu in machine.gpus]
        lines = [machine.engine, f"{format_bytes(machine.ram)} of RAM"]
        return "\n".join([*lines, *(gpus or [f"No GPU: {machine.no_gpu_reason}"])])

    def _generate(self) -> str:
        workspace = self.window.workspace
        model = write_speaking_model(self._scratch / "tiny.gguf", _SCRIPT, catalogue.bundled("chatml").source)
        workspace.use_model(str(model))
        self.window.page.composer.box.setPlainText("Do you work?")
        self.window.page.composer.send()
        self._wait(lambda: not workspace.current.is_busy, "the reply")
        message, loaded = workspace.current.branch[-1], workspace.services.library.loaded.get(str(model))
        _require(message.content == "".join(_SCRIPT), f"The reply is {message.content!r}: {message.reply}")
        assert message.reply and loaded
        return f"{len(message.reply.token_ids)} tokens on {loaded.backend}, {loaded.gpu_layers} layers offloaded"

    def _render(self) -> str:
        transcript = self.window.page.transcript
        document = transcript.reveal(1).body.document()
        self._wait(lambda: not self.window.workspace.services.tasks.running, "the formula")
        _require("\ufffc" in document.toRawText(), "The formula was not drawn.")
        colours = [document.find(word).charFormat().foreground().color() for word in ("def", "works")]
        _require(colours[0] != colours[1], "The code was not highlighted.")
        self.window.page.toggle_raw()
        _require("<|im_end|>" in self.window.page.raw.view.toPlainText(), "The raw view is empty.")
        self.window.toggle_panel()
        self.window.grab()
        self.window.show_manual()
        _require(self.window.manual and self.window.manual.text.toPlainText(), "The manual is empty.")
        return "code, maths, raw tokens and the manual"

    def _export(self) -> str:
        transfers = self.window.transfers
        for name, form in FORMATS.items():
            transfers.export(None, name, path := self._scratch / f"{name}{form.suffix}", write_pdf)
            self._wait(lambda: not transfers.label, f"the {name} export")
            _require("Pelican" in read_attachment(path).text, f"The {name} export lacks the reply.")
        return ", ".join(FORMATS)

    def _downloader(self) -> str:
        import huggingface_hub

        from desktopchat.library.hub import Hub

        Hub(self._scratch / "no-token")
        # Building a client loads the system's certificates, and sends nothing.
        huggingface_hub.get_session()
        return "ready (the network was not used)"


def run_checks(folders: Folders, report: Path) -> int:
    if not app.has_display():
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    kind = "bundle" if getattr(sys, "frozen", False) else "source"
    lines = [f"DesktopChat {__version__} ({kind}), Python {platform.python_version()}, {platform.platform()}"]
    failed = []

    def note(line: str) -> None:
        # Line by line, so that the report shows how far things got if the engine aborts.
        lines.append(line)
        report.write_text("\n".join(lines).replace(str(Path.home()), "~") + "\n", "utf-8")
        print(line, flush=True)

    def fail(name: str, error: BaseException) -> None:
        failed.append(name)
        note(f"FAILED {name}: {error if isinstance(error, AppError) else ''.join(traceback.format_exception(error))}")

    print(lines[0])
    sys.excepthook = lambda _kind, error, _trace: fail("the window", error)
    with tempfile.TemporaryDirectory(dir=folders.cache, ignore_cleanup_errors=True) as scratch:
        checks = _Checks(Path(scratch))
        for name, step in checks.steps().items():
            try:
                note(f"ok     {name}: " + step().replace("\n", "\n         "))
            except Exception as error:
                fail(name, error)
        checks.close()
    _require(not failed, f"The self-test failed ({', '.join(failed)}); its report is {report}.")
    print(f"Everything works. The report is {report}")
    return 0
