from collections import Counter
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame

from desktopchat.ui.dialogs import files
from desktopchat.ui.fields import Choice
from desktopchat.ui.widgets import ElidedLabel, IconButton, Segments, as_tooltip, progress_bar, row
from desktopchat.viewmodels.workspace import Workspace

_OPEN_FILE, _GET_MODELS = 1, 2


class TopBar(QFrame):
    models_requested = Signal(int)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.setObjectName("bar")
        self._workspace, self._library = workspace, workspace.services.library
        self.sidebar_button = IconButton("sidebar", "Show or hide the chats")
        self.panel_button = IconButton("sliders", "Show or hide the settings")
        self.panel_button.setCheckable(True)
        self.models = Choice("Model")
        self.models.setPlaceholderText("Choose a model")
        self.models.setMaximumWidth(300)
        self.models.view().setMinimumWidth(340)
        self.status, self._progress = ElidedLabel(look="caption"), progress_bar("Loading the model")
        self._progress.setFixedWidth(48)
        self.views = Segments("Chat", "Raw tokens")
        items = (
            self.sidebar_button,
            (self.models, 100),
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
            workspace.current_changed,
        ):
            signal.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        path, library = self._workspace.current.options.model, self._library
        usable = [entry for entry in library.entries if not entry.problem]
        repeats = Counter(entry.name for entry in usable)
        names = {
            entry.path: entry.name if repeats[entry.name] == 1 else f"{entry.name} ({Path(entry.path).parent.name})"
            for entry in usable
        }
        names = {path: library.name_of(path)} | names if path and path not in names else names
        options: list[tuple[str, object]] = [(name, key) for key, name in names.items()]
        self.models.set_options([*options, ("Open a GGUF file…", _OPEN_FILE), ("Get models…", _GET_MODELS)])
        self.models.show_value(path)
        self.models.setEnabled(not self._workspace.current.is_busy)
        loading, loaded = library.loading.get(path), library.loaded.get(path)
        self._progress.setVisible(loading is not None)
        self._progress.setValue(int((loading or 0) * 1000))
        if loaded and (loaded.gpu_layers or loaded.fell_short):
            self.status.setText(f"{loaded.backend} · GPU {loaded.gpu_layers}/{loaded.layers}")
        else:
            self.status.setText("Loading" if loading is not None else "CPU" if loaded else "Not loaded" * bool(path))
        self.status.setToolTip(as_tooltip(loaded.note if loaded else ""))

    def _pick(self, choice: str | int) -> None:
        if isinstance(choice, str):
            self._workspace.current.choose_model(choice)
        elif choice == _OPEN_FILE:
            files.choose_model(self, self._workspace.use_model)
        else:
            self.models_requested.emit(1)
        self._refresh()
