"""Placement and memory. The tests that offload run wherever the engine has a GPU."""

import pytest

from desktopchat.core.errors import OutOfMemory
from desktopchat.core.events import Surveyed
from desktopchat.core.machine import Gpu, Machine
from desktopchat.core.settings import Hardware, Sampling
from desktopchat.engine import devices, loading
from desktopchat.engine.measuring import footprint_of
from desktopchat.library import placement
from desktopchat.library.model_file import describe
from desktopchat.library.verdicts import Verdicts

ONE_TOKEN = Sampling(temperature=0, max_tokens=1)
HAS_GPU = bool(devices.survey().gpus)
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="the engine has no GPU here")


def assert_estimate_holds(result, path):
    loaded, surveyed = (
        result.loaded,
        next(event for event in result.events if isinstance(event, Surveyed) and event.footprint),
    )
    plan = placement.estimate(
        describe(path), surveyed.footprint, loaded.hardware, loaded.gpu_layers, loaded.context_size
    )
    assert (plan.gpu.total, plan.ram.total) == pytest.approx((loaded.gpu_bytes, loaded.ram_bytes), rel=0.1)


@pytest.mark.parametrize(
    "hardware",
    [
        Hardware(0),
        Hardware(0, context=700),
        Hardware(0, context=6000, kv_type="q4_0"),
        Hardware(0, flash_attention=False),
    ],
)
def test_the_estimate_is_within_a_tenth_for_the_real_model(driver, smollm, hardware):
    assert_estimate_holds(driver.ask(smollm, hardware=hardware, sampling=ONE_TOKEN), smollm)


@pytest.mark.parametrize("kind", ["attention", "sliding", "recurrent", "hybrid", "experts"])
def test_the_estimate_is_within_a_tenth_for_each_kind_of_model(driver, models, kind):
    result = driver.ask(models.random(kind), hardware=Hardware(0, context=9000), sampling=ONE_TOKEN)
    assert_estimate_holds(result, models.random(kind))


def test_auto_takes_the_most_layers_and_context_that_fit(smollm, folders):
    file = describe(smollm)
    footprint = footprint_of(file, Verdicts(folders.cache))

    def plan(room_mb, ram_mb=8000):
        gpu = Gpu("GPU0", "", "", (600 + room_mb) * 10**6, 10**10)
        chosen = placement.plan(file, footprint, Hardware(), Machine(ram_mb * 10**6, 0, (gpu,)))
        assert chosen.gpu.total <= room_mb * 10**6
        return chosen.gpu_layers, chosen.context

    assert [plan(1000), plan(300), plan(0), plan(0, ram_mb=400)] == [(31, 8192), (31, 4096), (0, 8192), (0, 4096)]
    layers, context = plan(150)
    assert 0 < layers < 31
    assert placement.estimate(file, footprint, Hardware(), layers + 1, context).gpu.total > 150 * 10**6


@pytest.mark.skipif(HAS_GPU, reason="the engine has a GPU here")
def test_layers_asked_of_a_machine_without_a_gpu(driver, models):
    loaded = driver.ask(models.speaking("Hi"), hardware=Hardware(20)).loaded
    assert (loaded.backend, loaded.gpu_layers, loaded.fell_short) == ("CPU", 0, True)
    assert loaded.note.startswith("0 layers are offloaded, not 20: ")


def test_a_failed_allocation_is_retried_with_less_and_reported(driver, smollm, monkeypatch):
    attempts, attempt = [], loading._attempt

    def on_a_crowded_machine(file, hardware, machine, layers, size, *rest):
        attempts.append((layers, size))
        if layers or size > 2048:
            raise OutOfMemory("Out of memory.")
        return attempt(file, hardware, machine, layers, size, *rest)

    machine = Machine(10**10, 10**10, (Gpu("GPU0", "", "", 10**10, 10**10),))
    monkeypatch.setattr(devices, "survey", lambda: machine)
    monkeypatch.setattr(loading, "_attempt", on_a_crowded_machine)
    loaded = driver.ask(smollm, sampling=ONE_TOKEN).loaded
    assert [layers for layers, _ in attempts] == [31, 25, 19, 13, 7, 1, 0, 0, 0]
    assert loaded.note == "Out of memory. It now runs with 0 GPU layers and a context of 2,048."


@needs_gpu
@pytest.mark.parametrize(("asked", "offloaded"), [(0, 0), (4, 4), (16, 16), ("all", 31)])
def test_layers_are_really_offloaded(driver, smollm, asked, offloaded):
    chat = driver.chat(smollm, Sampling(temperature=0, max_tokens=2), hardware=Hardware(asked), raw=True)
    result = driver.send(chat, "one, two, three,")
    assert (result.message.content, result.loaded.gpu_layers) == (" four,", offloaded)
    assert (result.loaded.backend == "CPU") == (offloaded == 0)
    assert_estimate_holds(result, smollm)


@needs_gpu
def test_experts_can_stay_on_the_cpu(driver, models):
    results = [
        driver.ask(models.random("experts"), hardware=Hardware("all", experts_on_cpu=on), sampling=ONE_TOKEN)
        for on in (False, True)
    ]
    moved = results[0].loaded.gpu_bytes - results[1].loaded.gpu_bytes
    assert moved > sum(describe(models.random("experts")).expert_bytes) / 2
    assert results[0].reply.token_ids == results[1].reply.token_ids
