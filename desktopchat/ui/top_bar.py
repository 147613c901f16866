from collections import Counter
from enum import Enum, auto
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QFrame

from desktopchat.core.chat import used_adapters
from desktopchat.core.errors import ModelError
from desktopchat.core.remote import remote_model
from desktopchat.core.units import format_bytes
from desktopchat.ui.dialogs import files
from desktopchat.ui.model_picker import Line, ModelPicker
from desktopchat.ui.widgets import (
    Button,
    ElidedLabel,
    IconButton,
    Segments,
    as_caption,
    as_tooltip,
    progress_bar,
    restyle,
    row,
)
from desktopchat.viewmodels.workspace import Workspace


class _Action(Enum):
    UNLOAD = auto()
    OPEN_FILE = auto()
    MANAGE = auto()
    GET_MODELS = auto()


_WIDTH_WITHOUT_ADAPTERS = 520


class TopBar(QFrame):
    models_requested = Signal(int)
    adapters_requested = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.setObjectName("bar")
        self._workspace, self._library = workspace, workspace.services.library
        self.sidebar_button = IconButton("sidebar", "Show or hide the chats")
        self.panel_button = IconButton("sliders", "Show or hide the settings")
        self.panel_button.setCheckable(True)
        self.models = ModelPicker()
        self.models.setMaximumWidth(300)
        self.status, self._progress = ElidedLabel(look="caption"), progress_bar("Loading the model")
        self._progress.setFixedWidth(48)
        self.views = Segments("Chat", "Raw tokens")
        self.adapters = Button("", self.adapters_requested.emit, "small")
        # Room for their number.
        self.adapters.setMinimumWidth(self.fontMetrics().horizontalAdvance("+ 0") + 24)
        items = (
            self.sidebar_button,
            (self.models, 100),
            self.adapters,
            self._progress,
            self.status,
            None,
            self.views,
            self.panel_button,
        )
        self.setLayout(row(*items, margins=(10, 8, 10, 8)))
        self.models.picked.connect(self._pick)
        for signal in (
            self._library.entries_changed,
            self._library.engine_changed,
            workspace.shown.chat_changed,
            workspace.shown.preview_changed,
            workspace.current_changed,
        ):
            signal.connect(self._refresh)
        self._refresh()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._show_adapters()

    def _show_adapters(self) -> None:
        names = list(map(str, used_adapters(self._workspace.current.options.adapters)))
        name = f"{len(names)} adapters" if names[1:] else "".join(names)
        room = min(self.width() - _WIDTH_WITHOUT_ADAPTERS, 150)
        name = self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideMiddle, room) if room > 30 else str(len(names))
        self.adapters.setText(as_caption(f"+ {name}"))
        self.adapters.setToolTip(as_tooltip("\n".join(names)))
        self.adapters.setVisible(bool(names))

    def _refresh(self) -> None:
        path, library = self._workspace.current.options.model, self._library
        self.models.show_lines(self._lines(path), path)
        self.models.setEnabled(not self._workspace.current.is_busy)
        self._show_adapters()
        loading, loaded = library.loading.get(path), library.loaded.get(path)
        self._progress.setVisible(loading is not None)
        self._progress.setValue(int((loading or 0) * 1000))
        if remote := self._workspace.current.remote:
            self.status.setText(f"Sent to {remote.host}")
        elif loaded and loaded.worker_bytes:
            self.status.setText(f"Workers · {loaded.gpu_layers}/{loaded.layers}")
        elif loaded and (loaded.gpu_layers or loaded.fell_short):
            self.status.setText(f"{loaded.backend} · GPU {loaded.gpu_layers}/{loaded.layers}")
        else:
            self.status.setText("Loading" if loading is not None else "CPU" if loaded else "Not loaded" * bool(path))
        restyle(self.status, "look", "badge" if remote else "caption")
        self.status.setAlignment(Qt.AlignmentFlag.AlignCenter if remote else Qt.AlignmentFlag.AlignVCenter)
        self.status.setToolTip(as_tooltip(loaded.note if loaded else ""))

    def _lines(self, current: str) -> list[Line]:
        library, loaded = self._library, self._library.loaded
        usable = [(entry, entry.file) for entry in library.entries if entry.file and not entry.problem]
        repeats = Counter(entry.name for entry, _ in usable)
        places = Counter((entry.name, entry.source) for entry, _ in usable)
        models = {}
        for entry, file in usable:
            place = entry.source if places[entry.name, entry.source] == 1 else Path(entry.path).parent.name
            name = entry.name if repeats[entry.name] == 1 else f"{entry.name} ({place})"
            models[entry.path] = Line(name, entry.path, format_bytes(file.size), is_loaded=entry.path in loaded)
        is_unusable = current not in models and isinstance(self._workspace.current.preview.problem, ModelError)
        for path in filter(None, ["" if is_unusable or remote_model(current) else current, *loaded]):
            models.setdefault(path, Line(library.name_of(path), path, is_loaded=path in loaded))
        lines = []
        for heading, is_loaded in (("Loaded", True), ("On this machine", False)):
            if group := [line for line in models.values() if line.is_loaded == is_loaded]:
                lines += [Line(heading), *group]
        remotes = dict.fromkeys(
            [*self._workspace.services.chats.remotes.models, *filter(None, [remote_model(current)])]
        )
        for host in dict.fromkeys(each.host for each in remotes):
            group = [Line(each.title, each.id, "remote") for each in remotes if each.host == host]
            lines += [Line(f"Leaves this machine, for {host}"), *group]
        lines += [Line("Not available"), Line(library.name_of(current), current)] if is_unusable else []
        lines += [Line()] if lines else []
        if loaded:
            lines.append(
                Line("Unload all models" if len(loaded) > 1 else "Unload the model", _Action.UNLOAD, icon="close")
            )
        return [
            *lines,
            Line("Open a GGUF file…", _Action.OPEN_FILE, icon="folder"),
            Line("My models…", _Action.MANAGE, icon="model"),
            Line("Get models…", _Action.GET_MODELS, icon="search"),
        ]

    def _pick(self, choice: str | _Action) -> None:
        if isinstance(choice, str):
            self._workspace.current.choose_model(choice)
        elif choice is _Action.UNLOAD:
            self._library.unload_all()
        elif choice is _Action.OPEN_FILE:
            files.choose_model(self, self._workspace.use_model)
        else:
            self.models_requested.emit(int(choice is _Action.GET_MODELS))
        self._refresh()
