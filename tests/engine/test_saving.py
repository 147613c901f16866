"""Contexts are saved in pieces as they are computed, and only what is new is written."""

import shutil
from contextlib import closing
from dataclasses import replace

import pytest

from desktopchat.core.events import Reading
from desktopchat.core.settings import Hardware
from desktopchat.engine import cells, context_cache, pieces, saving
from desktopchat.engine.context_cache import ContextCache
from desktopchat.engine.pieces import Kind
from desktopchat.engine.state import State
from tests.support.backends import InProcessBackend
from tests.support.contexts import KINDS, SHORT, assert_agree, assert_goes_on_unread, computed, words
from tests.support.driver import Driver
from tests.support.processes import wait_for

WIDE_WINDOW = {"{}.attention.sliding_window": 512}
LONG = {"{}.context_length": 65536}


def saved(folders, kind=None):
    found = {pieces.piece_named(path.name): path for path in folders.contexts.glob("*/*/*")}
    return {piece: found[piece] for piece in sorted(found) if kind in (None, piece.kind)}


@pytest.fixture
def written(monkeypatch):
    """Every piece that goes to the disk."""
    found, write = [], ContextCache._write
    monkeypatch.setattr(ContextCache, "_write", lambda self, *given: found.append(given[1]) or write(self, *given))
    return found


def test_a_turn_writes_what_is_new_with_the_cache_of_a_large_model(driver, models, written):
    chat = driver.chat(models.with_large_cache(), SHORT)
    driver.send(chat, words(300))
    driver.restart()
    written.clear()
    result = driver.send(chat, words(8, 1))
    driver.restart()
    new_bytes = (computed(result) + 5) * 128 * 1024
    assert computed(result) < 30
    assert new_bytes <= sum(piece.size for piece in written) < 1.5 * new_bytes
    assert_agree(result, driver.cold(chat))


def test_a_turn_writes_only_the_new_part_of_a_sliding_window(driver, models, written):
    chat = driver.chat(models.random("sliding", values=WIDE_WINDOW), SHORT)
    driver.send(chat, words(900))
    for turn in range(12):
        driver.restart()
        written.clear()
        result = driver.send(chat, words(60, turn))
        driver.restart()
        assert computed(result) < 90
        # Six layers, each with a key and a value of 64 halves.
        assert sum(piece.size for piece in written) < 1.3 * (computed(result) + 5) * 6 * 256
    assert_agree(result, driver.cold(chat))
    edited = driver.edit(chat, chat.branch()[-4], "Instead")
    assert computed(edited) < 100
    assert_agree(edited, driver.cold(chat))


@pytest.mark.parametrize("kind", ["recurrent", "hybrid"])
def test_a_recurrent_state_is_written_about_twice_a_turn_and_few_are_kept(driver, folders, models, written, kind):
    chat = driver.chat(models.random(kind), SHORT)
    for turn in range(12):
        driver.send(chat, words(60, turn))
    driver.restart()
    assert sum(piece.kind is Kind.CHECKPOINT for piece in written) < 12 * 2.5
    assert len(saved(folders, Kind.CHECKPOINT)) == 8


@pytest.mark.parametrize("kind", ["sliding", "recurrent", "hybrid"])
def test_twelve_pauses_in_typing_leave_one_checkpoint(driver, folders, models, written, kind):
    chat = driver.chat(models.random(kind), SHORT)
    driver.send(chat, words(100))
    driver.read_ahead(chat)
    driver.restart()
    before = set(saved(folders, Kind.CHECKPOINT))
    written.clear()
    for pause in range(1, 13):
        driver.read_ahead(chat, text := words(20 * pause, 1))
    driver.restart()
    assert sum(piece.kind is Kind.CHECKPOINT for piece in written) == 1
    assert set(saved(folders, Kind.CHECKPOINT)) > before
    result = driver.send(chat, text)
    assert computed(result) < 10
    assert_agree(result, driver.cold(chat))


@pytest.mark.parametrize("kind", KINDS)
def test_a_crash_while_reading_loses_only_the_last_steps(driver, models, kind, monkeypatch):
    monkeypatch.setattr(saving, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(saving, "_CHECKPOINT_BYTES_A_SECOND", 1e18)
    chat = driver.chat(models.random(kind), SHORT)
    with monkeypatch.context() as crash:
        # Nothing more is saved once the reading ends.
        for name in ("finish", "catch_up"):
            crash.setattr(saving.SavedContext, name, lambda *arguments, **options: None)
        driver.send(chat, words(3000), stop_when=lambda event: isinstance(event, Reading) and event.done > 2000)
        driver.restart()
    result = driver.retry(chat, chat.branch()[0])
    assert result.reply.reused_tokens > 1700
    assert_agree(result, driver.cold(chat))


@pytest.mark.parametrize("kind", KINDS)
def test_a_chat_of_32000_tokens_comes_back(driver, models, written, kind):
    chat = driver.chat(models.random(kind, values=LONG), SHORT)
    driver.send(chat, words(32_000))
    driver.restart()
    written.clear()
    result = driver.send(chat, "And?")
    driver.restart()
    assert computed(result) < 30 < 32_000 < result.reply.reused_tokens
    assert sum(piece.end - piece.start for piece in written if piece.kind is Kind.CELLS) < 30
    assert_agree(result, driver.cold(chat))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("flash", [True, False])
def test_a_context_survives_a_change_of_where_and_how_the_model_runs(driver, models, kind, flash):
    chat = driver.chat(models.random(kind), SHORT, hardware=Hardware("all", flash_attention=flash))
    driver.send(chat, words(600))
    chat.change(hardware=Hardware(0, context=1500, flash_attention=not flash, threads=1, experts_on_cpu=True))
    assert_goes_on_unread(driver, chat)


@pytest.mark.parametrize("flash", [True, False])
def test_cells_with_several_positions_come_back(driver, models, flash):
    model = models.random("several positions", values={"{}.rope.dimension_sections": [8, 12, 12, 0]})
    chat = driver.chat(model, SHORT, hardware=Hardware(flash_attention=flash))
    driver.send(chat, words(600))
    chat.change(hardware=Hardware(flash_attention=not flash))
    assert_goes_on_unread(driver, chat)


def test_a_quantised_cache_comes_back(driver, models):
    chat = driver.chat(models.random("attention"), SHORT, hardware=Hardware(kv_type="q8_0"))
    driver.send(chat, words(600))
    driver.restart()
    assert_goes_on_unread(driver, chat)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cache_that_is_not_understood_is_saved_whole(driver, folders, models, kind, monkeypatch):
    monkeypatch.setattr(cells, "layout_of", lambda data: None)
    chat = driver.chat(models.random(kind), SHORT)
    driver.send(chat, words(300))
    driver.restart()
    assert not saved(folders, Kind.CELLS)
    assert_goes_on_unread(driver, chat)


@pytest.mark.parametrize("kind", KINDS)
def test_a_turn_by_another_process_is_not_read_again(driver, folders, models, kind):
    chat = driver.chat(models.random(kind), SHORT)
    driver.send(chat, words(300))
    driver.service.save()
    with closing(Driver(folders, InProcessBackend)) as other:
        theirs = other.send(other.open(chat.id), words(400, 1))
    wait_for(lambda: chat.branch() == theirs.state.branch())
    assert_goes_on_unread(driver, chat)


@pytest.mark.parametrize("kind", KINDS)
def test_trying_another_system_prompt_without_sending_costs_nothing(driver, models, kind):
    chat = driver.chat(models.random(kind), SHORT)
    driver.send(chat, words(600))
    chat.change(system_prompt="Be brief.")
    driver.read_ahead(chat)
    chat.change(system_prompt="")
    assert_goes_on_unread(driver, chat)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("restarts", [False, True])
def test_text_that_is_typed_and_erased_leaves_no_piece(driver, folders, models, kind, restarts):
    chat = driver.chat(models.random(kind), SHORT)
    length = len(driver.send(chat, words(300)).trace.ids)
    driver.read_ahead(chat, text := words(900, 1))
    if restarts:
        driver.restart()
        assert max(piece.end for piece in saved(folders)) > 900
        driver.read_ahead(chat, text)
    driver.read_ahead(chat, "")
    driver.restart()
    assert max(piece.end for piece in saved(folders)) < length + 30
    assert_goes_on_unread(driver, chat)


def test_sending_removes_the_pieces_of_what_was_typed_and_taken_back(driver, folders, models):
    chat = driver.chat(models.random("attention"), SHORT)
    driver.read_ahead(chat, words(900))
    driver.restart()
    assert max(piece.end for piece in saved(folders)) > 900
    result = driver.send(chat, "Never mind")
    driver.restart()
    assert pieces.matching(saved(folders), result.trace.ids) == saved(folders).keys()


@pytest.mark.parametrize("damage", ["cut", "flipped", "emptied", "missing", "swapped"])
def test_a_damaged_piece_is_computed_again_and_those_before_it_are_used(driver, folders, models, damage):
    chat = driver.chat(models.random("attention"), SHORT)
    driver.send(chat, words(1000))
    driver.restart()
    piece, other = [piece for piece in saved(folders) if piece.end - piece.start == 256][1:3]
    data, others_data = (saved(folders)[each].read_bytes() for each in (piece, other))
    (path := saved(folders)[piece]).unlink()
    flipped = data[:-900] + b"\x55" * 8 + data[-892:]
    if damage != "missing":
        path.write_bytes({"cut": data[:-900], "flipped": flipped, "emptied": b"", "swapped": others_data}[damage])
    result = driver.send(chat, "And?")
    assert result.reply.reused_tokens == piece.start
    assert_agree(result, driver.cold(chat))
    driver.restart()
    assert computed(driver.send(chat, "And then?")) < 30


@pytest.mark.parametrize("kind", ["sliding", "recurrent", "hybrid"])
def test_a_damaged_checkpoint_gives_way_to_an_earlier_one(driver, folders, models, kind):
    chat = driver.chat(models.random(kind), replace(SHORT, max_tokens=50))
    driver.send(chat, words(400))
    driver.restart()
    max(saved(folders, Kind.CHECKPOINT).items(), key=lambda item: item[0].end)[1].write_bytes(b"lost")
    result = driver.send(chat, "And?")
    assert 50 < computed(result) < 90
    assert_agree(result, driver.cold(chat))


@pytest.mark.parametrize("change", ["file", "kv cache"])
def test_a_saved_context_serves_only_its_own_file_and_cache_type(driver, models, tmp_path, change):
    chat = driver.chat(shutil.copy(models.random("attention"), tmp_path / "tuned.gguf"), SHORT)
    driver.send(chat, words(100))
    if change == "file":
        shutil.copy(models.random("attention", seed=1), tmp_path / "next.gguf")
        driver.restart()
        (tmp_path / "next.gguf").replace(tmp_path / "tuned.gguf")
    else:
        chat.change(hardware=Hardware(kv_type="q8_0"))
    assert driver.send(chat, "And?").reply.reused_tokens == 0


def test_the_disk_keeps_the_latest_chats_within_its_budget(driver, folders, models):
    driver.service.settings.change(context_memory_mb=0, context_disk_mb=2)
    chats = [driver.chat(models.random("attention"), SHORT) for _ in range(4)]
    for chat in chats:
        driver.send(chat, words(1500))
    driver.restart()
    assert 1e6 < driver.service.contexts.usage() <= 2e6
    driver.service.erase(driver.service.delete_chats([chats.pop(2).id]))
    assert len(list(folders.contexts.glob("*/*"))) == 1
    assert [driver.send(chat, "And?").reply.reused_tokens > 0 for chat in reversed(chats)] == [True, False, False]


@pytest.mark.parametrize("disk", ["off", "full"])
def test_without_a_disk_memory_keeps_the_latest_chats_within_its_budget(driver, folders, models, disk, monkeypatch):
    driver.service.settings.change(context_memory_mb=2, context_disk_mb=0 if disk == "off" else 100)
    monkeypatch.setattr(context_cache, "_DISK_RESERVE", 2**60)
    chats = [driver.chat(models.random("attention"), SHORT) for _ in range(4)]
    for chat in chats:
        driver.send(chat, words(1500))
    assert 1e6 < driver.service.pool.measure_cache() <= 2e6
    assert not saved(folders)
    assert [computed(driver.send(chat, "And?")) < 30 for chat in (chats[2], chats[0])] == [True, False]


@pytest.mark.parametrize("kind", ["sliding", "recurrent", "hybrid"])
def test_with_no_budget_nothing_is_copied_but_a_retry_is_still_quick(driver, models, kind, monkeypatch):
    driver.service.settings.change(context_memory_mb=0, context_disk_mb=0)
    monkeypatch.setattr(State, "cells", lambda *arguments: pytest.fail("copied for nothing"))
    chat = driver.chat(models.random(kind), replace(SHORT, max_tokens=400))
    driver.send(chat, words(400))
    result = driver.retry(chat, chat.branch()[-1])
    assert computed(result) < 30
    assert_agree(result, driver.cold(chat))


def test_a_slow_disk_holds_up_no_reply_and_is_caught_up_with(driver, models, written, monkeypatch):
    chat = driver.chat(models.random("attention"), SHORT)
    with monkeypatch.context() as slow:
        slow.setattr(ContextCache, "is_behind", True)
        driver.send(chat, words(1500))
        assert not written
    driver.restart()
    assert computed(driver.send(chat, "And?")) < 30
