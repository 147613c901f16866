import sqlite3
import stat
import sys
from contextlib import closing

import pytest

from desktopchat.core.chat import Chat, Message
from desktopchat.core.errors import StorageError
from desktopchat.core.settings import Preferences
from desktopchat.core.tree import WholeChat
from desktopchat.store.chats import ChatStore, DamagedChat
from desktopchat.store.database import Database
from desktopchat.store.migrations import MIGRATIONS
from desktopchat.store.search import search
from desktopchat.store.settings import SettingsStore


def save(store, *texts, title="Title"):
    messages = [Message("user", text) for text in texts]
    whole = WholeChat(Chat(title=title, leaf=messages[-1].id), messages, {})
    store.save_whole(whole)
    return whole


@pytest.mark.skipif(sys.platform == "win32", reason="Windows protects the profile folder instead")
def test_only_the_user_can_read_it(store, folders):
    save(store, "Hi")
    for path in (folders.data, *folders.data.glob("chats.sqlite3*")):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path


@pytest.mark.parametrize("steps", range(1, len(MIGRATIONS) + 1))
def test_every_earlier_schema_migrates_whole(folders, steps):
    with closing(Database(folders.database, dict(list(MIGRATIONS.items())[:steps]))) as old:
        whole = save(ChatStore(old), "An old message")
    with closing(Database(folders.database)) as database:
        assert ChatStore(database).load_whole(whole.chat.id) == whole
        assert [hit.chat_id for hit in search(database, "old")] == [whole.chat.id]


def test_a_failed_migration_changes_nothing(store, folders):
    with pytest.raises(StorageError):
        Database(folders.database, MIGRATIONS | {"bad": ("DROP TABLE traces", "NOT SQL")})
    assert store.database.query("SELECT count(*) FROM traces") == [(0,)]


def test_a_newer_database_is_refused_untouched(folders):
    Database(folders.database, MIGRATIONS | {"future": ("CREATE TABLE more (x)",)}).close()
    before = folders.database.read_bytes()
    with pytest.raises(StorageError, match="newer DesktopChat"):
        Database(folders.database)
    assert folders.database.read_bytes() == before


def test_a_file_that_is_no_database_is_named_and_kept(folders):
    folders.database.write_bytes(b"something else" * 100)
    with pytest.raises(StorageError, match="not a database"):
        Database(folders.database)
    assert folders.database.read_bytes() == b"something else" * 100


@pytest.mark.parametrize(
    "damage",
    [
        "messages SET details = '[]'",
        "messages SET parent = id",
        "messages SET role = 'robot'",
        "chats SET details = x'ff'",
        "messages SET content = CAST(x'ff00' AS TEXT)",
        "chats SET title = CAST(x'ff' AS TEXT)",
        "messages SET id = 'other'",
    ],
)
def test_a_damaged_chat_does_not_hide_the_others(store, folders, damage):
    broken = save(store, "Broken")
    with closing(sqlite3.connect(folders.database)) as connection, connection:
        connection.execute(f"UPDATE {damage}")
    fine = save(store, "Fine")
    assert len(store.summaries()) == 2
    assert store.load_whole(fine.chat.id) == fine
    assert len(search(store.database, "fine")) == 1
    with pytest.raises(DamagedChat):
        store.load(broken.chat.id)


def test_damaged_settings_are_set_aside(store):
    settings = SettingsStore(store.database)
    store.database.query("INSERT INTO settings VALUES ('preferences', '{oops')")
    with pytest.raises(StorageError, match="set aside"):
        settings.preferences()
    assert settings.preferences() == Preferences()
    assert store.database.query("SELECT value FROM settings") == [("{oops",)]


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
def test_search_takes_any_text_as_words(store, query, found):
    save(store, "これは黒い猫です", "한국어", "Привет", "My résumé", "The quick brown fox is 100% sure")
    assert len(search(store.database, query)) == found


def test_a_purged_chat_leaves_no_word_in_the_files(store, folders):
    kept = [save(store, f"other words {number}") for number in range(300)]
    gone = save(store, "xylophonic " * 3000, title="xylophonic")
    assert search(store.database, "xylophonic")
    store.set_deleted([gone.chat.id], True)
    assert not search(store.database, "xylophonic")
    store.purge([gone.chat.id, kept[0].chat.id])
    assert not any(b"ylophonic" in path.read_bytes() for path in folders.data.glob("chats.sqlite3*"))
    assert len(store.summaries()) == 300
