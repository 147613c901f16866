"""A folder's index: what goes into it, how it keeps up, and when it goes."""

import math
import os
import threading
import time
from contextlib import closing

import pytest

from desktopchat.backends.queueing import Job
from desktopchat.chat.service import ChatService
from desktopchat.core.errors import AppError, Cancelled
from desktopchat.core.events import Request
from desktopchat.core.pipe import Work
from desktopchat.core.settings import ModelSettings, Options
from desktopchat.core.stopping import StopFlag
from desktopchat.documents import folder as folders_module
from desktopchat.documents import scanning
from desktopchat.documents.reader import Reader
from tests.support.documents import DRAWING, text_at, write_files, write_pdf
from tests.support.platforms import needs_links

NOTES = {
    "boiler.txt": "The boiler is serviced in March.",
    "pets/dog.md": "Our puppy needs a walk every morning.",
    "car.txt": "The tyres were changed in October.",
}


@pytest.fixture
def notes(tmp_path):
    return write_files(tmp_path / "nötes [1]", NOTES)


@pytest.fixture
def reads(monkeypatch):
    read, names = Reader.read, []
    monkeypatch.setattr(Reader, "read", lambda self, path, stop: (names.append(path.name), read(self, path, stop))[1])
    return names


def update(service, folder, model=""):
    service.sources.update(str(folder), StopFlag(), str(model), math.inf)
    return service.sources.status(str(folder))


def found(service, folder, query, model=""):
    return [excerpt.place for excerpt in service.sources.search(str(folder), query, str(model), StopFlag())]


def wait(condition):
    while not condition():
        time.sleep(0.01)


def test_only_what_has_changed_is_read_again(service, notes, reads):
    assert update(service, notes).files == 3
    reads.clear()
    before = (notes / "car.txt").stat()
    write_files(notes, {"car.txt": "The brake were changed in October.", "new.txt": "A new boiler."})
    # As a program does that keeps a file's date.
    os.utime(notes / "car.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    (notes / "boiler.txt").unlink()
    assert found(service, notes, "boiler tyres") == []
    update(service, notes)
    assert reads == ["car.txt", "new.txt"]
    assert (found(service, notes, "boiler tyres"), found(service, notes, "brake")) == (["new.txt"], ["car.txt"])


@needs_links
def test_hidden_files_and_links_out_are_left_alone_and_the_unreadable_is_listed(service, notes, tmp_path, reads):
    outside = write_files(tmp_path / "outside", {"private.txt": "secret"})
    write_files(notes, {".env": "secret", ".git/config": "secret", "~$lock.docx": "secret", "bad.pdf": "secret"})
    for name, target in {
        "out": outside,
        "out.txt": outside / "private.txt",
        "env.txt": notes / ".env",
        "loop": notes,
        "nowhere": notes / "gone",
    }.items():
        (notes / name).symlink_to(target)
    write_pdf(notes / "pets/vet.pdf", [DRAWING, text_at(72, 700, "Vaccinated in May.")])
    if hasattr(os, "mkfifo"):
        os.mkfifo(notes / "pipe.txt")
    assert update(service, notes).problems == {
        "bad.pdf": "bad.pdf is not a readable PDF.",
        "out": "It is a link that leads out of the folder.",
        "out.txt": "It is a link that leads out of the folder.",
        "pets/vet.pdf": "1 of 2 pages of vet.pdf has no text.",
    }
    assert (found(service, notes, "secret"), found(service, notes, "vaccinated")) == ([], ["pets/vet.pdf, page 2"])
    assert sorted(reads) == ["bad.pdf", "boiler.txt", "car.txt", "dog.md", "vet.pdf"]


def test_the_apps_own_files_are_not_indexed_and_too_many_are_refused(service, notes, folders, monkeypatch):
    write_files(folders.data, {"hub-token": "secret"})
    assert update(service, folders.data.parent).files == 3
    monkeypatch.setattr(scanning, "MAX_FILES", 2)
    with pytest.raises(AppError, match="more than 2 files, the limit"):
        update(service, notes)


def test_an_index_resumes_after_a_restart_without_being_asked(folders, tmp_path, reads, monkeypatch):
    folder = write_files(tmp_path / "many", {f"{number:02}.txt": f"Word{number}" for number in range(40)})
    monkeypatch.setattr(folders_module, "_SECONDS_BETWEEN_SAVES", -1)
    with closing(ChatService(folders)) as first:
        first.create(Options(source_folder=str(folder)))
        stop = StopFlag()
        first.listeners.append(lambda _change: first.sources.status(str(folder)).unread_files == 25 and stop.set())
        with pytest.raises(Cancelled):
            first.sources.update(str(folder), stop, "", 0)
    reads.clear()
    with closing(ChatService(folders)) as second:
        second.sources.resume(second.attaching.source_folders)
        wait(lambda: second.sources.status(str(folder)).is_finished)
        assert len(reads) == 25
        assert found(second, folder, "word3 word39") == ["03.txt", "39.txt"]


def test_indexing_waits_while_a_model_has_work(service, notes, reads):
    job = service.pool.submit(Job(Work.REPLY, Request(Options(), ModelSettings())))
    service.sources.watch(str(notes))
    time.sleep(0.5)
    assert not reads
    job.stop.set()
    with pytest.raises(Cancelled):
        service.pool.run(job, lambda _event: None)
    wait(lambda: service.sources.status(str(notes)).is_finished)
    assert len(reads) == 3


@pytest.mark.parametrize("damage", [b"Not a database" * 100, b""], ids=["overwritten", "emptied"])
def test_a_damaged_index_is_made_again(service, notes, folders, damage):
    update(service, notes)
    next(folders.indexes.glob("*/index.sqlite3")).write_bytes(damage)
    update(service, notes)
    assert found(service, notes, "puppy") == ["pets/dog.md"]


def test_two_processes_can_index_one_folder_at_once(folders, service, tmp_path):
    folder = write_files(tmp_path / "many", {f"{number}.txt": f"Common word{number}" for number in range(300)})
    with closing(ChatService(folders)) as other:
        (thread := threading.Thread(target=update, args=[other, folder])).start()
        update(service, folder)
        thread.join()
    assert update(service, folder).passages == len(set(found(service, folder, "common"))) == 300


def test_an_index_goes_with_the_last_chat_that_has_its_folder(service, notes, folders, tmp_path):
    searched = write_files(tmp_path / "only searched", {"a.txt": "Alone"})
    first, second = (service.create(Options(source_folder=str(notes))) for _ in range(2))
    for folder in (notes, searched):
        update(service, folder)
    service.set_options(first, source_folder="")
    deletion = service.delete_chats([second])
    service.attaching.sweep()
    assert len(list(folders.indexes.iterdir())) == 2
    service.erase(deletion)
    held = b"".join(path.read_bytes() for path in folders.data.rglob("*") if path.is_file())
    assert b"Alone" in held and b"puppy" not in held


def test_with_an_embedding_model_other_words_and_languages_find_it(service, notes, embedder):
    update(service, notes)
    assert found(service, notes, "Wann muss der Hund raus?") == []
    assert update(service, notes, embedder).unembedded == 0
    for query, name in {
        "Wann muss der Hund raus?": "pets/dog.md",
        "heating maintenance": "boiler.txt",
        "タイヤの交換はいつ？": "car.txt",
    }.items():
        assert found(service, notes, query, embedder)[0] == name
    # One that has no vector yet is found by its words, and one that has gone is not found by its vector.
    write_files(notes, {"key.txt": "The spare key is under the gnome."})
    (notes / "pets/dog.md").unlink()
    update(service, notes)
    assert found(service, notes, "gnome", embedder)[0] == "key.txt"
    assert "pets/dog.md" not in found(service, notes, "Wann muss der Hund raus?", embedder)


def test_a_passage_keeps_its_vector_when_its_file_changes_elsewhere(service, notes, embedder, monkeypatch):
    pages = [text_at(72, 700, text) for text in ("The first page.", "The second page.")]
    write_pdf(notes / "book.pdf", pages)
    update(service, notes, embedder)
    embed, texts = service.sources.embedder.embed, []
    monkeypatch.setattr(
        service.sources.embedder,
        "embed",
        lambda model, given, stop: (texts.extend(given), embed(model, given, stop))[1],
    )
    write_pdf(notes / "book.pdf", [*pages, text_at(72, 700, "A third.")])
    update(service, notes, embedder)
    assert texts == ["A third."]


def test_an_embedding_model_that_fails_leaves_the_words(driver, models, notes):
    driver.service.settings.change(embedding_model=str(models.speaking("Hi")))
    retrieved = driver.ask(models.speaking("Hi"), "Boiler?", source_folder=str(notes)).state.branch()[0].retrieved
    assert [each.name for each in retrieved.excerpts] == ["boiler.txt"]
    assert retrieved.note == "Only words were compared. speaker.gguf is a chat model, not an embedding model."
