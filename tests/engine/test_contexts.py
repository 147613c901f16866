"""A warm context must always agree with a cold one."""

import random
import threading
from dataclasses import replace

import pytest

from desktopchat.core.chat import StopReason
from desktopchat.core.errors import ContextOverflow, OutOfMemory
from desktopchat.core.events import Delta, Reading
from desktopchat.core.settings import Hardware
from desktopchat.core.stopping import StopFlag
from desktopchat.engine import context, generation, loading
from desktopchat.engine.context import Context
from desktopchat.prompt import catalogue
from tests.support.contexts import KINDS, SHORT, assert_agree, assert_goes_on_unread, computed, words
from tests.support.processes import wait_for


@pytest.mark.parametrize("kind", KINDS)
def test_the_comparison_notices_a_different_context(driver, models, kind):
    first, second = (
        driver.ask(models.random(kind), f"{words(20, seed)} {words(8)}", sampling=SHORT) for seed in (1, 2)
    )
    second.trace.ids[: second.trace.prompt_length] = first.prompt_ids
    with pytest.raises(AssertionError):
        assert_agree(first, second)


def test_new_chats_give_the_same_reply_whatever_came_between(driver, smollm):
    replies = set()
    for other in ("My name is Zebulon.", "Count to three.", "Say cheese."):
        result = driver.ask(smollm, "What is my name?")
        replies.add((result.reply.token_ids, result.reply.reused_tokens))
        driver.ask(smollm, other, sampling=SHORT)
    assert len(replies) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("away", ["nothing", "another chat", "another model", "a restart"])
def test_a_chat_is_not_read_again(driver, models, kind, away):
    chat = driver.chat(models.random(kind), SHORT)
    driver.send(chat, words(300))
    if away == "a restart":
        driver.restart()
    elif away != "nothing":
        driver.ask(models.random(kind, seed=int(away == "another model")), words(50, 1), sampling=SHORT)
    assert_goes_on_unread(driver, chat)


@pytest.mark.parametrize("kind", KINDS)
def test_an_edit_goes_back_to_a_checkpoint(driver, models, kind):
    chat = driver.chat(models.random(kind), SHORT)
    for turn in range(3):
        driver.send(chat, words(400, turn))
    driver.restart()
    result = driver.edit(chat, chat.branch()[2], "Instead")
    assert computed(result) < 30 < result.reply.reused_tokens
    assert_agree(result, driver.cold(chat))


@pytest.mark.parametrize("kind", KINDS)
def test_a_template_that_rewrites_old_replies_costs_no_replay(driver, models, kind):
    template = catalogue.bundled("vicuna").source.replace('"ASSISTANT:"', '"ASSISTANT: <think>"')
    chat = driver.chat(models.random(kind, template=template), replace(SHORT, max_tokens=600))
    driver.send(chat, words(300))
    chat.change(sampling=SHORT)
    assert_goes_on_unread(driver, chat)


@pytest.mark.parametrize("kind", KINDS)
def test_only_what_was_decoded_counts_after_a_stop(driver, models, kind):
    chat = driver.chat(models.random(kind), SHORT)
    stopped = driver.send(chat, words(1200), stop_when=lambda event: isinstance(event, Reading) and event.done > 300)
    assert stopped.reply.stop.reason is StopReason.CANCELLED
    result = driver.send(chat, "Well?")
    assert result.reply.reused_tokens == [event.done for event in stopped.events if isinstance(event, Reading)][-1]
    assert_agree(result, driver.cold(chat))


def test_a_decode_that_is_aborted_midway_leaves_the_context_right(driver, models, monkeypatch):
    chat = driver.chat(models.random("attention"), SHORT)
    # Only the native side sees this flag, so the decode itself has to notice it.
    monkeypatch.setattr(StopFlag, "is_set", lambda self: False)
    stopped = driver.send(chat, words(600), stop_when=lambda event: isinstance(event, Reading) and event.done > 200)
    monkeypatch.setattr(StopFlag, "is_set", threading.Event.is_set)
    assert stopped.reply.stop.reason is StopReason.CANCELLED
    assert_agree(driver.send(chat, "Well?"), driver.cold(chat))


@pytest.mark.parametrize("kind", KINDS)
def test_reading_ahead_leaves_one_token_and_is_silent_when_nothing_changed(driver, models, kind, monkeypatch):
    chat = driver.chat(models.random(kind), SHORT, system_prompt=words(50, 5))
    for text in ("", words(200), words(200) + " and mo", words(200) + " and more"):
        driver.read_ahead(chat, text)
    with monkeypatch.context() as patch:
        patch.setattr(Context, "decode", lambda *arguments, **options: pytest.fail("decoded again"))
        driver.read_ahead(chat, text)
    result = driver.send(chat, text)
    assert computed(result) == 1
    assert_agree(result, driver.cold(chat))


@pytest.mark.parametrize("kind", KINDS)
def test_random_use_never_leaves_a_wrong_context(driver, models, kind, monkeypatch):
    monkeypatch.setattr(generation, "_SECONDS_BETWEEN_EVENTS", 0)
    chance = random.Random(KINDS.index(kind))
    chats = [driver.chat(models.random(kind), SHORT, hardware=Hardware(context=1500)) for _ in range(3)]
    chat, finished = chats[0], []
    for step in range(90):
        action = chance.choice(["send", "send", "stop", "edit", "retry", "switch", "restart", "type", "system"])
        text = words(chance.choice([1, 30, 400]), step)
        users = [message for message in chat.branch() if message.role == "user"]
        if action == "switch":
            chat = chance.choice(chats)
        elif action == "restart":
            driver.restart()
        elif action == "type":
            driver.read_ahead(chat, text, lambda: chance.random() < 0.8)
        elif action == "system":
            chat.change(system_prompt=words(chance.choice([0, 5]), step))
        elif action == "stop":
            driver.send(chat, text, stop_when=lambda e: isinstance(e, Reading | Delta) and chance.random() < 0.4)
        elif users and action == "retry":
            finished.append(driver.retry(chat, chance.choice(users)))
        elif users and action == "edit":
            finished.append(driver.edit(chat, chance.choice(users), text))
        else:
            finished.append(driver.send(chat, text))
    # Afterwards, so that the cold runs do not disturb the contexts under test.
    for warm in finished:
        assert_agree(warm, driver.cold(warm))
    assert sum(warm.reply.reused_tokens > 100 for warm in finished) >= 5


@pytest.mark.parametrize("kind", KINDS)
def test_naming_a_chat_costs_it_none_of_its_context(driver, models, kind, monkeypatch):
    decoded, decode = [], Context.decode
    chat = driver.chat(models.random(kind), SHORT)
    driver.send(chat, words(300))
    monkeypatch.setattr(Context, "decode", lambda self, ids, **k: decoded.extend(ids) or decode(self, ids, **k))
    driver.service.titles.suggest(chat.id)
    wait_for(lambda: driver.service.titles.is_idle)
    assert 20 < len(decoded) < 100
    result = driver.send(chat, "And?")
    assert computed(result) < 16
    assert result.reply.matched_tokens == result.reply.cached_tokens
    assert_agree(result, driver.cold(chat))


def test_a_full_context_drops_whole_old_turns_in_large_steps(driver, models):
    chat = driver.chat(models.random("attention"), SHORT, system_prompt="Keep me.", hardware=Hardware(context=1024))
    results = [driver.send(chat, f"Turn {turn}: {words(50, turn)}") for turn in range(40)]
    for turn, result in enumerate(results):
        text, dropped = result.trace.text(), result.reply.dropped_messages
        assert result.reply.prompt_tokens <= 1024 - 6
        assert dropped % 2 == 0
        assert f"Keep me.\n<</SYS>>\n\nTurn {dropped // 2}: " in text
        assert f"Turn {turn}: " in text
    assert 3 <= sum(computed(result) > 100 for result in results) <= 6
    assert_agree(results[-1], driver.cold(chat))


@pytest.mark.parametrize("kind", KINDS)
def test_a_brief_load_allocates_its_context_as_it_fills_and_writes_the_same(driver, models, kind, monkeypatch):
    sampling = replace(SHORT, max_tokens=200)
    driver.service.settings.change(speculate=False)
    usual = driver.ask(models.random(kind), "7" * 150, sampling=sampling)
    driver.restart()
    driver.service.pool.is_brief, sizes, open_handle = True, [], context.open_handle
    monkeypatch.setattr(loading, "_SPARE_TOKENS", 32)
    monkeypatch.setattr(context, "open_handle", lambda *given: sizes.append(given[1]) or open_handle(*given))
    brief = driver.ask(models.random(kind), "7" * 150, sampling=sampling)
    assert len(sizes) >= 3 > max(sizes) / 400
    assert (brief.reply.token_ids, brief.reply.context_size) == (usual.reply.token_ids, 4096)


def test_a_message_larger_than_the_context_is_refused_with_both_counts(driver, models):
    with pytest.raises(ContextOverflow, match=r"needs 2,0\d\d tokens, but the context holds 1,024"):
        driver.ask(models.random("attention"), words(2000), hardware=Hardware(context=1024))


def test_a_huge_declared_context_gets_a_default_that_fits(driver, models):
    model = models.scripted("llama-spm", [15043, 2], "llama-2", values={"{}.context_length": 160_000})
    assert driver.ask(model).reply.context_size == 16384


def test_a_context_that_cannot_fit_is_refused_before_it_is_allocated(driver, smollm):
    with pytest.raises(OutOfMemory, match="choose a shorter one"):
        driver.ask(smollm, hardware=Hardware(context=2**24))
