"""Uses the real window, the real engine and a scratch folder, and writes down what happened."""

import os
import platform
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from PySide6.QtCore import QEventLoop, qVersion

from desktopchat import __version__, app
from desktopchat.backends.remote.servers import RemoteServer
from desktopchat.chat.replies import Decision
from desktopchat.core.chat import Message, StopReason
from desktopchat.core.children import child_command
from desktopchat.core.errors import AppError
from desktopchat.core.remote import RemoteModel
from desktopchat.core.stopping import StopFlag
from desktopchat.core.tokens import is_picture
from desktopchat.core.units import format_bytes
from desktopchat.documents.attachments import read_attachments
from desktopchat.exchange.exporting import FORMATS
from desktopchat.paths import Folders
from desktopchat.prompt import catalogue
from desktopchat.prompt.calls.fallback import CALL_CLOSING, CALL_OPENING
from desktopchat.selftest.sample_files import write_documents, write_pictures
from desktopchat.selftest.tiny_model import write_speaking_model
from desktopchat.selftest.tiny_projector import write_projector
from desktopchat.tools.servers import Server
from desktopchat.ui.pdf import write_pdf
from desktopchat.ui.window import MainWindow

_SCRIPT = ("Pelican: ", "$x^2$\n\n", "```python\n", "def works(): pass\n", "```")
_CALL = (CALL_OPENING, '{"name": "add", "arguments": {"a": 2, "b": 3}}', CALL_CLOSING)
_PICTURE_MARKERS = ("<start_of_image>", "<end_of_image>")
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
            "restart": self._restart,
            "render": self._render,
            "export": self._export,
            "pictures": self._pictures,
            "documents": self._documents,
            "schema": self._schema,
            "tools": self._tools,
            "server": self._server,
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

    def _use(self, model: str) -> None:
        self.window.workspace.use_model(model)
        self._wait(lambda: self.window.workspace.current.options.model == model, "the model")

    def _ask(self, question: str, expected: str = "".join(_SCRIPT)) -> Message:
        chat, composer = self.window.workspace.current, self.window.page.composer
        self._wait(lambda: not chat.attacher.reading, "the attachments")
        composer.box.setPlainText(question)
        composer.send()
        self._wait(lambda: not chat.is_busy, "the reply")
        _require(not chat.chat.unsent.text, f"The message was not sent: {chat.refusal}")
        if (reply := (message := chat.branch[-1]).reply) and reply.stop.reason is StopReason.ERROR:
            raise AppError(reply.stop.text)
        _require(message.content.strip() == expected, f"The reply is wrong: {message}")
        return message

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
        template = catalogue.bundled("chatml").source
        model = write_speaking_model(self._scratch / "self-test.gguf", _SCRIPT, template, more_markers=_PICTURE_MARKERS)
        write_projector(self._scratch / "mmproj-self-test.gguf", "gemma")
        self._use(str(model))
        message, loaded = self._ask("Do you work?"), workspace.services.library.loaded.get(str(model))
        assert message.reply and loaded
        return f"{len(message.reply.token_ids)} tokens on {loaded.backend}, {loaded.gpu_layers} layers offloaded"

    def _restart(self) -> str:
        def helpers() -> list[psutil.Process]:
            found = []
            for child in psutil.Process().children():
                with suppress(psutil.Error, OSError):
                    found += [child] * ("desktopchat.engine.helper" in child.cmdline())
            return found

        _require(killed := helpers(), "The engine has no process of its own.")
        for helper in killed:
            helper.kill()
        self._wait(lambda: not self.window.workspace.services.chats.pool.loaded, "the engine's end to be noticed")
        self._ask("Do you still work?")
        _require(set(helpers()) - set(killed), "The engine was not started again.")
        return "the engine's process was killed, and a new one answered"

    def _render(self) -> str:
        transcript = self.window.page.transcript
        document = transcript.reveal(1).body.document()
        self._wait(lambda: not self.window.workspace.services.tasks.running, "the formula")
        _require("\ufffc" in document.toRawText(), "The formula was not drawn.")
        colours = [document.find(word).charFormat().foreground().color() for word in ("def", "works")]
        _require(colours[0] != colours[1], "The code was not highlighted.")
        self.window.page.toggle_raw()
        _require("im_end" in self.window.page.raw.view.toPlainText(), "The raw view is empty.")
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
            read = read_attachments([path], StopFlag())
            _require(not read.problems, " ".join(read.problems))
            _require("Pelican" in read.documents[0].text, f"The {name} export lacks the reply.")
        return ", ".join(FORMATS)

    def _pictures(self) -> str:
        self.window.page.composer.attach(paths := write_pictures(self._scratch))
        reply, chat = self._ask("What do you see?"), self.window.workspace.current
        trace = chat.trace(reply.id)
        _require(trace and len(set(filter(is_picture, trace.ids))) == len(paths), "The prompt lacks a picture.")
        return "JPEG, PNG, WebP and GIF, through a projector"

    def _documents(self) -> str:
        (folder := self._scratch / "documents").mkdir()
        paths, chat = write_documents(folder, "Pelican"), self.window.workspace.current
        paths.append(Path(shutil.copy(self._scratch / "pdf.pdf", folder)))
        chat.use_folder(folder)
        sources, path = self.window.workspace.services.chats.sources, chat.options.source_folder
        self._wait(lambda: sources.status(path).is_finished, "the folder's index")
        self._ask("Is there a pelican?")
        found = retrieved.excerpts if (retrieved := chat.branch[-2].retrieved) else ()
        _require(len(found) == len(paths), f"Not every file was found: {sources.status(path)}")
        return "PDF, Word, Excel and PowerPoint, found in a folder"

    def _schema(self) -> str:
        self.window.workspace.new_chat()
        self.window.workspace.current.change(schema='{"type": "integer", "minimum": 7, "maximum": 7}')
        self._ask("How many?", "7")
        return "an answer held to one"

    def _tools(self) -> str:
        workspace, (command, *arguments) = self.window.workspace, child_command("desktopchat.selftest.sample_server")
        workspace.new_chat()
        model = write_speaking_model(self._scratch / "caller.gguf", _CALL, catalogue.bundled("chatml").source)
        self._use(str(model))
        chat, tools = workspace.current, workspace.tools
        tools.box.add([Server("sample", command, tuple(arguments))])
        tools.enable("sample", True)
        self._wait(lambda: tools.chosen or tools.problem, "the server")
        _require(tools.chosen, tools.problem)
        calling = self._ask("Add them.", "")
        chat.decide(calling.id, (call := calling.calls[0]).id, Decision.ONCE)
        self._wait(lambda: not chat.is_busy, "the result")
        _require((result := chat.tree[calling.id].result_text(call)) == "5", f"The result is wrong: {result}")
        return "a call to an MCP server"

    def _server(self) -> str:
        workspace, server = self.window.workspace, self.window.workspace.services.server
        server.change(is_on=True, port=0)
        self._wait(lambda: not workspace.services.tasks.running, "the server")
        _require(server.listener, server.problem)
        assert server.listener
        remotes, remote = (
            workspace.services.chats.remotes,
            RemoteServer.checked(server.listener.url, server.listener.key),
        )
        remotes.lend(remotes.listed(remote, StopFlag()))
        workspace.new_chat()
        self._use(RemoteModel(remote.url, "self-test").id)
        self._ask("Are you there?")
        return "a request, from a chat that took it for a remote one"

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
