"""The sidebar's rows: chats under their headings, or the hits of a search."""

import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from PySide6.QtCore import QAbstractListModel, QMimeData, QModelIndex, QObject, QPersistentModelIndex, Qt, Signal

from desktopchat.core.chat import ChatSummary
from desktopchat.store.search import Hit
from desktopchat.viewmodels.settings import Settings

Index = QModelIndex | QPersistentModelIndex
UNTITLED = "New chat"
_PINNED = "Pinned"
_DRAGGED_CHATS = "application/x-desktopchat-chats"
_PERIODS = {"Today": 0, "Yesterday": 1, "Previous 7 days": 7, "Previous 30 days": 30}


class Heading(NamedTuple):
    title: str
    is_folder: bool = False
    is_closed: bool = False
    chats: int = 0


Row = Heading | ChatSummary | Hit


class ChatList(QAbstractListModel):
    renamed = Signal(str, str)
    folder_renamed = Signal(str, str)
    # Chats' ids, and the pin and folder of the place where they were dropped.
    dropped = Signal(list, object)

    def __init__(self, settings: Settings, parent: QObject) -> None:
        super().__init__(parent)
        self._settings = settings
        self.summaries: dict[str, ChatSummary] = {}
        self.rows: list[Row] = []
        self._hits: list[Hit] | None = None
        self.query = ""

    @property
    def folders(self) -> list[str]:
        return sorted({summary.folder for summary in self.summaries.values()} - {""}, key=str.casefold)

    def newest_first(self) -> list[ChatSummary]:
        return sorted(self.summaries.values(), key=lambda summary: -summary.updated)

    def ids_in(self, folder: str) -> list[str]:
        return [summary.id for summary in self.summaries.values() if summary.folder == folder]

    def replace_all(self, summaries: list[ChatSummary]) -> None:
        if (by_id := {summary.id: summary for summary in summaries}) != self.summaries:
            self.summaries = by_id
            self._arrange()

    def put(self, summary: ChatSummary) -> None:
        if self.summaries.get(summary.id) != summary and not summary.is_deleted:
            self.summaries[summary.id] = summary
            self._arrange()

    def show_hits(self, hits: list[Hit] | None, query: str = "") -> None:
        self._hits, self.query = hits, query
        self._arrange()

    def toggle_folder(self, name: str) -> None:
        closed = set(self._settings.preferences.closed_folders).intersection(self.folders) ^ {name}
        self._settings.change(closed_folders=tuple(sorted(closed)))
        self._arrange()

    def row_of(self, chat_id: str) -> int:
        return next((n for n, row in enumerate(self.rows) if isinstance(row, ChatSummary) and row.id == chat_id), -1)

    def rowCount(self, parent: Index = QModelIndex()) -> int:  # noqa: B008
        return 0 if parent.isValid() else len(self.rows)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role not in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.EditRole, Qt.ItemDataRole.AccessibleTextRole):
            return None
        row = self.rows[index.row()]
        if isinstance(row, Hit) and role == Qt.ItemDataRole.AccessibleTextRole:
            return f"{row.title or UNTITLED}: {row.snippet}"
        return row.title or UNTITLED

    def setData(self, index: Index, value: Any, role: int = Qt.ItemDataRole.EditRole) -> bool:
        row, title = self.rows[index.row()], " ".join(str(value).split())
        if isinstance(row, ChatSummary) and title and title != (row.title or UNTITLED):
            self.renamed.emit(row.id, title)
        elif isinstance(row, Heading) and title and title != row.title:
            self.folder_renamed.emit(row.title, title)
        return True

    def flags(self, index: Index) -> Qt.ItemFlag:
        flag, row = Qt.ItemFlag, self.rows[index.row()] if index.isValid() else Heading("")
        if isinstance(row, Heading):
            return flag.ItemIsEnabled | flag.ItemIsEditable if row.is_folder else flag.NoItemFlags
        flags = flag.ItemIsEnabled | flag.ItemIsSelectable
        return flags if isinstance(row, Hit) else flags | flag.ItemIsEditable | flag.ItemIsDragEnabled

    def mimeTypes(self) -> list[str]:
        return [_DRAGGED_CHATS]

    def mimeData(self, indexes: Sequence[QModelIndex]) -> QMimeData:
        (data := QMimeData()).setData(
            _DRAGGED_CHATS, json.dumps([self.rows[each.row()][0] for each in indexes]).encode()
        )
        return data

    def heading_of(self, row: int) -> int | None:
        """The row of the heading that this row is, or is under."""
        return next((n for n in range(row, -1, -1) if isinstance(self.rows[n], Heading)), None)

    def drop(self, data: QMimeData, row: int | None) -> None:
        """Onto the heading in this row. Anywhere but a folder or the pinned chats takes chats out of both."""
        heading = None if row is None else self.rows[row]
        folder = heading.title if isinstance(heading, Heading) and heading.is_folder else ""
        fields = {"pinned": True} if heading == Heading(_PINNED) else {"pinned": False, "folder": folder}
        chat_ids = json.loads(bytes(data.data(_DRAGGED_CHATS).data()))
        self.dropped.emit([chat_id for chat_id in chat_ids if chat_id in self.summaries], fields)

    def _arrange(self) -> None:
        rows: list[Row] = (
            self._grouped() if self._hits is None else [h for h in self._hits if h.chat_id in self.summaries]
        )
        if rows != self.rows:
            self.beginResetModel()
            self.rows = rows
            self.endResetModel()

    def _grouped(self) -> list[Row]:
        midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
        limits = [-(midnight - timedelta(days=days)).timestamp() for days in _PERIODS.values()]
        periods = [Heading(title) for title in (*_PERIODS, "Older")]
        closed, sizes = (
            self._settings.preferences.closed_folders,
            Counter(chat.folder for chat in self.summaries.values() if not chat.pinned),
        )
        folders = {name: Heading(name, True, name in closed, sizes[name]) for name in self.folders}
        pinned = Heading(_PINNED)
        groups: dict[Heading, list[Row]] = {heading: [] for heading in (pinned, *folders.values(), *periods)}
        for chat in self.newest_first():
            heading = pinned if chat.pinned else folders.get(chat.folder) or periods[bisect_left(limits, -chat.updated)]
            groups[heading].append(chat)
        rows: list[Row] = []
        for heading, chats in groups.items():
            if chats:
                # Or the folders would seem to be among the pinned chats.
                is_after_pins = heading.is_folder and 0 < len(groups[pinned]) == len(rows) - 1
                rows += [*[Heading("Folders")] * is_after_pins, heading, *([] if heading.is_closed else chats)]
        return rows
