"""The sidebar's rows: chats under their headings, or the hits of a search."""

from bisect import bisect_left
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from PySide6.QtCore import QAbstractListModel, QModelIndex, QObject, QPersistentModelIndex, Qt, Signal

from desktopchat.core.chat import ChatSummary
from desktopchat.store.search import Hit

Index = QModelIndex | QPersistentModelIndex
UNTITLED = "New chat"
_PERIODS = {"Today": 0, "Yesterday": 1, "Previous 7 days": 7, "Previous 30 days": 30}


class Heading(NamedTuple):
    title: str
    is_folder: bool = False
    is_closed: bool = False


Row = Heading | ChatSummary | Hit


class ChatList(QAbstractListModel):
    renamed = Signal(str, str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.summaries: dict[str, ChatSummary] = {}
        self.rows: list[Row] = []
        self._hits: list[Hit] | None = None
        self._closed: set[str] = set()

    @property
    def folders(self) -> list[str]:
        return sorted({summary.folder for summary in self.summaries.values()} - {""}, key=str.casefold)

    def newest_first(self) -> list[ChatSummary]:
        return sorted(self.summaries.values(), key=lambda summary: -summary.updated)

    def replace_all(self, summaries: list[ChatSummary]) -> None:
        if (by_id := {summary.id: summary for summary in summaries}) != self.summaries:
            self.summaries = by_id
            self._arrange()

    def put(self, summary: ChatSummary) -> None:
        if self.summaries.get(summary.id) != summary and not summary.is_deleted:
            self.summaries[summary.id] = summary
            self._arrange()

    def show_hits(self, hits: list[Hit] | None) -> None:
        self._hits = hits
        self._arrange()

    def toggle_folder(self, name: str) -> None:
        self._closed ^= {name}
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
        return True

    def flags(self, index: Index) -> Qt.ItemFlag:
        row = self.rows[index.row()] if index.isValid() else Heading("")
        if isinstance(row, Heading):
            return Qt.ItemFlag.ItemIsEnabled if row.is_folder else Qt.ItemFlag.NoItemFlags
        flags = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable
        return flags if isinstance(row, Hit) else flags | Qt.ItemFlag.ItemIsEditable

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
        folders = {name: Heading(name, True, name in self._closed) for name in self.folders}
        pinned = Heading("Pinned")
        groups: dict[Heading, list[Row]] = {heading: [] for heading in (pinned, *folders.values(), *periods)}
        for chat in self.newest_first():
            heading = pinned if chat.pinned else folders.get(chat.folder) or periods[bisect_left(limits, -chat.updated)]
            groups[heading].append(chat)
        return [
            row
            for heading, chats in groups.items()
            if chats
            for row in [heading, *([] if heading.is_closed else chats)]
        ]
