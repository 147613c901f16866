"""What Auto chooses for threads and flash attention. Machines are simulated, so no test depends on this one's speed."""

import random
from types import SimpleNamespace

import pytest

from desktopchat.core.events import Reading
from desktopchat.core.settings import Hardware
from desktopchat.engine import attention, cells, native, speed, threads
from desktopchat.engine.context import Context
from desktopchat.engine.native import llama
from desktopchat.engine.threads import Search, TunedThreads
from desktopchat.engine.tuning import AttentionCosts
from desktopchat.library.model_file import describe
from tests.support.contexts import SHORT, assert_agree, computed, words

CPU = Hardware(gpu_layers=0)


def efficiency(search, seconds_for, steps, tokens=1):
    """Against the best fixed number of threads, with steps that vary by a tenth."""
    chance, total = random.Random(0), 0
    for _ in range(steps):
        seconds = seconds_for(search.choose(tokens)) * chance.uniform(0.9, 1.1)
        search.note(tokens, seconds)
        total += seconds
    return min(map(seconds_for, range(1, 33))) * steps / total


def with_cores(cores, step):
    """One thread too many stalls all."""
    return lambda count: step / count if count <= cores else step / cores * (2 + count / cores)


@pytest.mark.parametrize(("step", "tokens"), [(0.02, 1), (0.5, 1), (8, 128)])
def test_trials_cost_a_quiet_machine_under_one_part_in_a_hundred(step, tokens):
    search = Search(default=2, remembered=2, most=4)
    assert efficiency(search, with_cores(2, step), 3000, tokens) > 0.99
    assert search.count == 2


@pytest.mark.parametrize(("default", "best"), [(16, 6), (2, 1), (4, 8)])
def test_a_better_number_is_found_without_any_hint(default, best):
    search = Search(default, remembered=0, most=16)
    efficiency(search, with_cores(best, 0.2), 2000)
    assert (search.quiet_count, search.is_tested) == (best, True)
    assert efficiency(search, with_cores(best, 0.2), 2000) > 0.97


def test_taken_cores_are_given_up_at_once_and_taken_back_but_not_remembered():
    search = Search(default=8, remembered=8, most=8)
    search.reconsider(free_cores=5)
    assert efficiency(search, with_cores(5, 0.2), 300) > 0.95
    assert (search.count, search.quiet_count) == (5, 8)
    search.reconsider(free_cores=8)
    assert search.choose(1) == 8


def test_the_load_is_what_others_take_of_the_cores_that_we_want(monkeypatch):
    machine = SimpleNamespace(now=0.0, busy=0.0, ours=0.0)
    monkeypatch.setattr(threads, "usable_cpus", lambda: 4)
    monkeypatch.setattr(threads.psutil, "cpu_times", lambda percpu: [SimpleNamespace(user=machine.busy)] * 64)
    process = SimpleNamespace(cpu_affinity=lambda: [0, 1, 2, 3], nice=lambda: 0)
    monkeypatch.setattr(threads.psutil, "Process", lambda: process)
    clock = SimpleNamespace(monotonic=lambda: machine.now, process_time=lambda: machine.ours)
    monkeypatch.setattr(threads, "time", clock)
    tuned, chosen = TunedThreads(4, 3, 4), []
    for ours, others in ((0, 0), (3.7, 0.3), (3, 1), (2, 2), (2, 0)):
        machine.now, machine.ours = machine.now + 1, machine.ours + ours
        machine.busy += (ours + others) / 4
        chosen.append((tuned.choose(1), tuned.choose(128), tuned.is_busy))
    assert chosen == [(3, 4, False), (3, 4, False), (3, 3, False), (2, 2, True), (3, 4, False)]


def test_a_users_own_settings_are_kept(driver, models, monkeypatch):
    used, decode = set(), Context.decode

    def watched(self, *arguments, **options):
        decode(self, *arguments, **options)
        used.add((llama.llama_n_threads(self._handle), llama.llama_n_threads_batch(self._handle), self.flash))

    monkeypatch.setattr(Context, "decode", watched)
    monkeypatch.setattr(attention, "measure", lambda *arguments: pytest.fail("timed for nothing"))
    hardware = Hardware(0, threads=1, flash_attention=True)
    choices = driver.ask(models.random("attention"), words(600), hardware=hardware, sampling=SHORT).loaded.choices
    assert (used, choices.threads, choices.flash_attention) == ({(1, 1, True)}, "", "")


@pytest.mark.parametrize("flash", [True, False])
def test_attention_can_be_timed(smollm, flash):
    native.start()
    costs = attention.measure(describe(smollm), flash)
    assert min(costs.writing, costs.reading) > 0


@pytest.fixture
def processor(monkeypatch):
    """Flash attention reads twice as fast on it, and writes half as fast. Each step's kind is noted."""
    machine = SimpleNamespace(on=AttentionCosts(2e-7, 1e-8), off=AttentionCosts(1e-7, 2e-8), timings=0, steps=[])

    def measure(file, flash):
        machine.timings += 1
        return machine.on if flash else machine.off

    def decode(self, ids, decode=Context.decode, **options):
        if hasattr(self, "state"):
            machine.steps.append((len(ids), self.flash is not False))
        decode(self, ids, **options)

    monkeypatch.setattr(attention, "measure", measure)
    monkeypatch.setattr(speed, "default_threads", lambda: 2)
    monkeypatch.setattr(Context, "decode", decode)
    return machine


@pytest.mark.parametrize("kind", ["attention", "sliding", "hybrid"])
def test_a_long_text_is_read_in_one_way_and_answered_in_the_other(driver, models, kind, processor):
    chat = driver.chat(models.random(kind), SHORT, hardware=CPU)
    driver.send(chat, words(40))
    assert not any(flash for _, flash in processor.steps)
    processor.steps.clear()
    result = driver.send(chat, words(3500))
    assert 3490 < sum(size for size, flash in processor.steps if flash) < 3540
    assert 5 < sum(size for size, flash in processor.steps if not flash) < 30
    assert result.loaded.choices.flash_attention.startswith("Off for writing, on for reading long texts")
    chat.change(hardware=Hardware(0, flash_attention=False))
    assert_agree(result, driver.cold(chat))


def test_reading_that_was_stopped_midway_goes_on_and_the_next_chat_is_unaffected(driver, models, processor):
    chat = driver.chat(models.random("attention"), SHORT, hardware=CPU)
    driver.send(chat, words(3500), stop_when=lambda event: isinstance(event, Reading) and event.done > 3000)
    processor.steps.clear()
    driver.ask(models.random("attention"), sampling=SHORT, hardware=CPU)
    assert not any(flash for _, flash in processor.steps)
    result = driver.retry(chat, chat.branch()[0])
    assert computed(result) < 600
    assert_agree(result, driver.cold(chat))


def test_without_room_to_save_it_a_text_is_read_in_the_way_of_writing(driver, models, processor):
    driver.service.settings.change(context_memory_mb=0, context_disk_mb=0)
    driver.ask(models.random("attention"), words(3500), sampling=SHORT, hardware=CPU)
    assert not any(flash for _, flash in processor.steps)
    assert sum(size for size, _ in processor.steps) < 3540


def test_a_cache_that_is_saved_whole_is_read_once_in_the_way_of_writing(driver, models, processor, monkeypatch):
    monkeypatch.setattr(cells, "layout_of", lambda data: None)
    driver.ask(models.random("attention"), words(3500), sampling=SHORT, hardware=CPU)
    assert not any(flash for _, flash in processor.steps)
    assert sum(size for size, _ in processor.steps) < 3540


def test_the_faster_way_is_taken_whichever_it_is_and_timed_once(driver, models, processor):
    processor.on = AttentionCosts(5e-8, 1e-8)
    for _ in range(2):
        loaded = driver.ask(models.random("attention"), sampling=SHORT, hardware=CPU).loaded
        driver.restart()
    assert all(flash for _, flash in processor.steps)
    assert (processor.timings, loaded.choices.flash_attention) == (
        2,
        "On: when timed here, attention was 2.0× as fast that way.",
    )


def test_what_was_learnt_may_be_damaged(driver, folders, models):
    first = driver.ask(models.random("attention"), sampling=SHORT, hardware=CPU)
    driver.restart()
    for path in folders.cache.glob("tuning/*"):
        path.write_text('{"writing_threads": "many"')
    assert driver.ask(models.random("attention"), sampling=SHORT, hardware=CPU).reply.token_ids == first.reply.token_ids
