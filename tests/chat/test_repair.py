"""A way back from damage."""

import ctypes
import os
import random
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from desktopchat.chat.changes import Repaired
from desktopchat.chat.service import ChatService
from desktopchat.core.errors import StorageError
from desktopchat.exchange.exporting import FORMATS
from desktopchat.paths import Folders
from tests.chat.test_released_data import RELEASED
from tests.support.chats import stored_chat, whole_chat
from tests.support.damage import PAGE, cut_off, run_sql, spoil_page
from tests.support.platforms import IS_WINDOWS, wine_gap

DAMAGE = {
    "cut": cut_off,
    "cut in a page": lambda path: cut_off(path, 100),
    "chats": lambda path: spoil_page(path, "chats"),
    "messages": lambda path: spoil_page(path, "messages"),
    "index": lambda path: spoil_page(path, "search_data"),
    "header": lambda path: path.write_bytes(bytes(PAGE) + path.read_bytes()[PAGE:]),
    "emptied": lambda path: path.write_bytes(b""),
    "another file": lambda path: path.write_bytes(b"something else" * 100),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folders = Folders.under(tmp_path_factory.mktemp("original")).create()
    chats = [whole_chat(*(f"Chat {n} message {m} " + "filler " * 30 for m in range(6))) for n in range(200)]
    with closing(ChatService(folders)) as service:
        for whole in chats:
            service.archive.add(whole)
    return folders, chats


@pytest.fixture
def chats(original, folders):
    shutil.copytree(original[0].data, folders.data, dirs_exist_ok=True)
    return original[1]


def come_back(folders):
    """All chats by id, and what the user was told."""
    changes = []
    with closing(ChatService(folders, changes.append)) as service:
        service.upkeep.check_if_quick()
        wholes = {whole.chat.id: whole for whole in service.archive.wholes(None, FORMATS["json"])}
        assert sum(bool(hit.message_id) for hit in service.archive.search("filler")) == 100
    return wholes, [change.report for change in changes if isinstance(change, Repaired)]


@pytest.mark.parametrize("damage", DAMAGE)
def test_everything_comes_back_and_the_damaged_file_is_kept(folders, chats, damage):
    DAMAGE[damage](folders.database)
    damaged = folders.database.read_bytes()
    wholes, (report,) = come_back(folders)
    assert wholes == {whole.chat.id: whole for whole in chats}
    assert "200 chats with 1,200 messages came back" in report
    (kept,) = folders.damaged.glob("*/chats.sqlite3")
    assert (kept.read_bytes(), str(kept.parent) in report) == (damaged, True)
    assert come_back(folders)[1] == []


@pytest.mark.parametrize("damage", ["chats", "index", "header"])
def test_every_message_is_salvaged_without_a_backup(folders, chats, damage):
    shutil.rmtree(folders.backups)
    DAMAGE[damage](folders.database)
    wholes, (report,) = come_back(folders)
    assert {key: (whole.chat.title, whole.branch()) for key, whole in wholes.items()} == {
        whole.chat.id: (whole.chat.title, whole.messages) for whole in chats
    }
    assert ("backup" in report, "were lost" in report) == (False, damage == "chats")


def test_what_is_lost_is_counted(folders, chats):
    shutil.rmtree(folders.backups)
    spoil_page(folders.database, "messages")
    wholes, (report,) = come_back(folders)
    lost = 1200 - sum(len(whole.messages) for whole in wholes.values())
    assert 0 < lost < 20
    assert f"At least {lost} messages could not be read" in report


def test_what_is_newer_than_the_backups_is_kept_and_nothing_deleted_returns(folders, chats, command):
    command("delete", chats[0].chat.id)
    shutil.copytree(folders.backups, folders.cache / "older")
    newer = stored_chat(folders, "Newer", "than the backups")
    shutil.copytree(folders.cache / "older", folders.backups, dirs_exist_ok=True)
    spoil_page(folders.database, "chats")
    wholes, (report,) = come_back(folders)
    assert wholes.keys() == {newer.id, *(whole.chat.id for whole in chats[1:])}
    assert "from a backup" in report


@pytest.mark.parametrize("seed", range(6))
def test_random_pages_of_noise_lose_no_message(folders, chats, seed):
    chance, data = random.Random(seed), bytearray(folders.database.read_bytes())
    for page in chance.sample(range(len(data) // PAGE), 12):
        data[page * PAGE : (page + 1) * PAGE] = chance.randbytes(PAGE)
    folders.database.write_bytes(data)
    assert come_back(folders)[0] == {whole.chat.id: whole for whole in chats}


@pytest.mark.parametrize(
    "change",
    ["messages SET details = '[]'", "messages SET role = 'robot'", "chats SET details = x'ff'", "messages SET parent = id",
     "messages SET parts = CAST(x'ff00' AS TEXT)", "chats SET title = CAST(x'ff' AS TEXT)"],
)  # fmt: skip
def test_a_row_that_cannot_be_read_is_mended(folders, chats, change):
    run_sql(folders.database, f"UPDATE {change} WHERE rowid = 1")
    assert come_back(folders)[0][chats[0].chat.id].branch() == chats[0].messages


def test_a_damaged_backup_is_made_again_and_there_are_never_more_than_two(folders, chats):
    (folders.backups / "latest.sqlite3").write_bytes(b"noise" * 1000)
    for number in range(3):
        stored_chat(folders, f"More {number}")
    assert sorted(path.name for path in folders.backups.iterdir()) == ["daily.sqlite3", "latest.sqlite3"]
    folders.database.unlink()
    wholes, (report,) = come_back(folders)
    assert (len(wholes), "was missing" in report) == (203, True)


def test_the_command_line_repairs_too(folders, chats, command):
    cut_off(folders.database)
    result = command("export", "--format", "openai")
    assert (len(result.stdout.splitlines()), len(result.stderr.splitlines())) == (200, 1)
    assert "has been repaired: 200 chats with 1,200 messages came back" in result.stderr


def test_on_a_full_disk_changes_wait_and_are_exported(folders, chats, service, disk):
    service.open(chat_id := chats[0].chat.id)
    disk.fill()
    service.set_unsent(chat_id, text="long " * 100_000)
    service.settings.change(zoom=3)
    with pytest.raises(StorageError, match="disk is full"):
        service.save()
    assert service.archive.whole(chat_id).chat.unsent.text == "long " * 100_000
    disk.free()
    service.save()
    with closing(ChatService(folders)) as other:
        assert (len(other.archive.whole(chat_id).chat.unsent.text), other.settings.preferences.zoom) == (500_000, 3)


def _obey_permissions():
    if sys.platform == "linux" and os.geteuid() == 0:
        drop_capability, override_permissions = 24, 1
        ctypes.CDLL(None).prctl(drop_capability, override_permissions, 0, 0, 0)


@wine_gap("a file that it has made read-only stays so, and root may write it all the same")
@pytest.mark.parametrize("is_released", [False, True])
def test_a_read_only_folder_can_be_listed_and_exported(folders, chats, is_released):
    def run(*arguments):
        command = [sys.executable, "-m", "desktopchat", *arguments]
        return subprocess.run(
            command, capture_output=True, encoding="utf-8", preexec_fn=None if IS_WINDOWS else _obey_permissions
        )

    if is_released:
        shutil.copy(RELEASED / "chats.sqlite3", folders.database)
    paths = [*folders.data.rglob("*"), folders.data]
    for path in paths:
        path.chmod(0o500)
    try:
        listed, exported = run("list"), run("export", "--format", "openai")
        refused = run("delete", listed.stdout.split()[0])
    finally:
        for path in paths:
            path.chmod(0o700)
    assert len(listed.stdout.splitlines()) == len(exported.stdout.splitlines()) == (5 if is_released else 200)
    assert (listed.stderr, exported.stderr, refused.returncode, "read-only" in refused.stderr) == ("", "", 1, True)
