import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from desktopchat.chat.changes import Trouble
from desktopchat.chat.service import ChatService
from desktopchat.core.errors import StorageError
from desktopchat.core.settings import Preferences
from desktopchat.store.connection import Connection
from desktopchat.store.migrations import MIGRATIONS, migrate
from tests.support.chats import stored_chat, whole_chat
from tests.support.platforms import IS_WINDOWS, is_private


def test_only_the_user_can_read_it(folders):
    stored_chat(folders, "Hi")
    assert list(folders.backups.iterdir())
    # On Windows, what is in a folder inherits who may read it.
    for path in [folders.data] if IS_WINDOWS else [folders.data, *folders.data.rglob("*")]:
        assert is_private(path), path


def test_a_database_opens_in_a_shared_folder_whatever_its_name(tmp_path):
    (folder := tmp_path / "100% #1 é&x=y").mkdir()
    if IS_WINDOWS:
        # The form of a network path that needs no server.
        folder = Path(f"//./{folder}")
    with closing(Connection.for_writing(folder / "chats.sqlite3", create=True)) as connection:
        connection.query("CREATE TABLE t (a)")
    assert (folder / "chats.sqlite3").stat().st_size


def test_a_failed_migration_changes_nothing(folders):
    stored_chat(folders, "Hi")
    with closing(Connection.for_writing(folders.database)) as connection:
        with pytest.raises(StorageError):
            migrate(connection, {**MIGRATIONS, "bad": ("DROP TABLE messages", "NOT SQL")})
        assert connection.value("SELECT count(*) FROM messages") == 1


def test_a_newer_database_is_refused_untouched(folders):
    with closing(Connection.for_writing(folders.database, create=True)) as connection:
        migrate(connection, {**MIGRATIONS, "future": ("CREATE TABLE more (x)",)})
    before = folders.database.read_bytes()
    with pytest.raises(StorageError, match="newer DesktopChat"):
        ChatService(folders)
    assert folders.database.read_bytes() == before


def test_damaged_settings_are_set_aside(folders):
    stored_chat(folders, "Hi")
    with closing(sqlite3.connect(folders.database)) as connection, connection:
        connection.execute("INSERT INTO settings VALUES ('preferences', '{oops')")
    for expected in ([Trouble("The stored settings (preferences) were damaged, and have been set aside.")], []):
        changes = []
        with closing(ChatService(folders, changes.append)) as service:
            assert service.settings.preferences == Preferences()
        assert [change for change in changes if isinstance(change, Trouble)] == expected
    with closing(sqlite3.connect(folders.database)) as connection:
        assert ("{oops",) in connection.execute("SELECT value FROM settings").fetchall()


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("猫", 1),
        ("黒い猫", 1),
        ("猫黒", 0),
        ("한국", 1),
        ("привет", 1),
        ("resume", 1),
        ("quick fox", 1),
        ("quick cat", 0),
        ('"', 0),
        ("fox OR cat", 0),
        ("NEAR(fox", 0),
        ("words:fox", 0),
        ("*", 0),
        ("100%", 1),
        ("\0fox", 1),
        ("titl", 1),
    ],
)
def test_search_takes_any_text_as_words(service, query, found):
    texts = ("これは黒い猫です", "한국어", "Привет", "My résumé", "The quick brown fox is 100% sure")
    service.archive.add(whole_chat(*texts, title="Title"))
    assert len(service.archive.search(query)) == found


def test_several_writers_can_open_a_new_file_at_once(tmp_path):
    def open_with_the_others(path):
        together.wait()
        Connection.for_writing(path, create=True).close()

    together = threading.Barrier(4)
    with ThreadPoolExecutor(4) as threads:
        for number in range(30):
            assert list(threads.map(open_with_the_others, [tmp_path / f"{number}.sqlite3"] * 4)) == [None] * 4
