from PySide6.QtCore import QObject

from desktopchat.paths import Folders
from desktopchat.store.chats import ChatStore
from desktopchat.store.contexts import ContextCache
from desktopchat.store.database import Database
from desktopchat.store.settings import SettingsStore
from desktopchat.viewmodels.downloads import Downloads
from desktopchat.viewmodels.library import Library
from desktopchat.viewmodels.settings import Settings
from desktopchat.viewmodels.tasks import Tasks
from desktopchat.viewmodels.worker import EngineWorker


class Services(QObject):
    """What all chats share."""

    def __init__(self, folders: Folders) -> None:
        super().__init__()
        self.folders = folders
        self.store = ChatStore(Database(folders.database))
        self.settings = Settings(SettingsStore(self.store.database), self)
        self.tasks = Tasks(folders.database, self)
        self.contexts = ContextCache(folders.contexts, self.settings.preferences)
        self.worker = EngineWorker(folders, self.contexts, self)
        self.library = Library(folders, self.settings, self.worker, self.tasks)
        self.downloads = Downloads(folders, self.settings, self.tasks)

    def close(self) -> bool:
        """False if the engine could not be stopped in time."""
        self.downloads.close()
        self.tasks.close()
        self.store.database.close()
        return self.worker.close()
