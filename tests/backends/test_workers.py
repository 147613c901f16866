"""One model over real workers, on loopback."""

import socket
import struct
import threading
from contextlib import ExitStack

import pytest

from desktopchat.backends import watchdog
from desktopchat.backends.workers import greet
from desktopchat.core.chat import StopReason
from desktopchat.core.errors import AppError, WorkerLost
from desktopchat.core.settings import Hardware, Sampling, worker_address
from desktopchat.engine import workers as engine_workers
from tests.support.platforms import needs_idleness
from tests.support.processes import has_ended, helpers_of, wait_for
from tests.support.serving import announced


@pytest.fixture
def workers():
    """Each one's address, with the process that computes."""
    with ExitStack() as stack:
        started = [stack.enter_context(announced("worker", "--threads", 1)) for _ in range(2)]
        found = {line["address"]: helpers_of(process.pid, "desktopchat.engine.workers")[0] for process, line in started}
        yield found
    wait_for(lambda: all(map(has_ended, found.values())))


def test_a_split_model_answers_as_a_local_one_and_keeps_its_context(driver, models, smollm, workers):
    local, split = (
        driver.ask(smollm, sampling=(few := Sampling(temperature=0, max_tokens=6))),
        Hardware(workers=tuple(workers), context=1024),
    )
    first = driver.send(chat := driver.chat(smollm, few, hardware=split), "Hi")
    loaded = first.loaded
    assert (first.reply.token_ids, loaded.gpu_layers, loaded.backend, loaded.gpu_bytes) == (
        local.reply.token_ids,
        31,
        "RPC",
        0,
    )
    assert (loaded.worker_bytes > 100e6, list(driver.service.pool.workers), driver.service.pool.machine.gpus) == (
        True,
        list(workers),
        (),
    )
    assert all(process.memory_info().rss > 80e6 for process in workers.values())
    # A worker serves one model at a time.
    assert driver.ask(hello := models.speaking("Hello"), hardware=split).message.content == "Hello"
    assert list(driver.service.pool.loaded) == [str(hello)]
    assert driver.send(chat, "More").reply.reused_tokens > len(first.prompt_ids)


@pytest.mark.parametrize("fate", ["kill", pytest.param("suspend", marks=needs_idleness)])
def test_a_lost_worker_costs_one_reply_and_is_named(driver, smollm, workers, monkeypatch, fate):
    monkeypatch.setattr(watchdog, "_IDLE_SECONDS", 3)
    kept, lost = workers
    chat = driver.chat(
        smollm, Sampling(), grammar='root ::= "a" root', hardware=Hardware(workers=(kept, lost), context=4096)
    )
    driver.service.set_unsent(chat.id, text="Hi")
    turn = driver.service.replies.send(chat.id)
    wait_for(lambda: chat.branch()[-1].content)
    getattr(workers[lost], fate)()
    turn.wait()
    stop = chat.branch()[-1].reply.stop
    assert (chat.branch()[-1].content[0], stop.reason, lost in stop.text, kept in stop.text) == (
        "a",
        StopReason.ERROR,
        True,
        False,
    )
    chat.change(grammar='root ::= "b"', hardware=Hardware(workers=(kept,), context=1024))
    assert driver.send(chat, "Again").message.content == "b"
    if fate == "suspend":
        workers[lost].resume()


@pytest.mark.parametrize(
    ("answer", "cause"), [(struct.pack("<Q4B", 4, 3, 6, 0, 0), r"protocol 3\.6\.0"), (b"", "hung up")]
)
def test_a_worker_of_another_version_is_named_and_the_model_is_not_blamed(driver, models, answer, cause):
    def answer_once():
        with listening.accept()[0] as link:
            link.recv(100)
            link.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listening:
        address = f"127.0.0.1:{listening.getsockname()[1]}"
        threading.Thread(target=answer_once).start()
        with pytest.raises(WorkerLost, match=f"{address} .*{cause}"):
            driver.ask(model := models.speaking("Hello"), hardware=Hardware(workers=(address,)))
    with pytest.raises(WorkerLost, match="cannot be reached"):
        greet(address)
    assert driver.ask(model).message.content == "Hello"


def test_a_build_without_rpc_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(engine_workers, "ggml", lambda *_: lambda *_: None)
    with pytest.raises(AppError, match="GGML_RPC=ON"):
        engine_workers.devices_of("127.0.0.1:1")


def test_addresses():
    assert worker_address(" LocalHost:050 ") == "127.0.0.1:50"
    for text in ("box", "box:0", "box:70000", "[::1]:5", "http://box:5"):
        with pytest.raises(AppError, match="a host and a port"):
            worker_address(text)
