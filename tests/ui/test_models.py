import pytest

from desktopchat.core.settings import Hardware
from desktopchat.library.catalogue import starters
from desktopchat.viewmodels.downloads import State
from tests.support.safetensors import tiny_repository


@pytest.fixture
def model_bytes(models):
    return models.speaking("Hello").read_bytes()


def cells(table):
    items = map(table.topLevelItem, range(table.topLevelItemCount()))
    return [[item.text(column) for column in range(table.columnCount())] for item in items]


def test_a_first_run_fetches_the_starter_in_one_click_and_not_before(user, hub):
    hub.repositories[starters()[0].repository] = tiny_repository()
    user.start().window.show_models(1)
    user.settle()
    user.window.models_window.hide()
    assert hub.requests == []
    user.click(user.page.welcome.download_button.text())
    user.wait(lambda: user.loaded)
    user.chat.change(hardware=Hardware(context=64))
    user.send("Hi")
    assert user.last.reply.model == "SmolLM2-360M-Instruct-Q8_0"
    assert user.last.reply.token_ids


def test_a_first_run_without_a_connection_says_so(user, hub):
    hub.close()
    user.start().click(user.page.welcome.download_button.text())
    user.settle()
    assert "check that you are online" in user.page.welcome.notice.text.text()
    assert user.page.welcome.download_button.isEnabled()


def test_search_then_download_with_a_pause_and_a_restart(user, hub, folders, model_bytes):
    hub.repositories["maker/Tiny-GGUF"] = {"tiny-Q8_0.gguf": model_bytes, "tiny-F16.gguf": model_bytes * 2}
    hub.faults = ["stall"]
    user.start().window.show_models(1)
    page = user.window.models_window.hub
    user.enter(page.query, "tiny")
    user.settle()
    user.click("Show its files", page)
    user.settle()
    assert page.heading.text() == "maker/Tiny-GGUF · licence: mit"
    assert [(row[1], row[4]) for row in cells(page.table)] == [("Q8_0", "Recommended"), ("F16", "")]
    assert cells(page.table)[0][3].startswith("Fits")
    user.click("Download", page)
    (item,) = user.services.downloads.items
    user.wait(item.download.received)
    user.click("Pause", user.window.models_window)
    hub.released.set()
    user.settle()
    requests = len(hub.requests)
    (item,) = user.restart().services.downloads.items
    assert (item.state, len(hub.requests), user.services.library.entries) == (State.PAUSED, requests, [])
    assert 0 < item.fraction < 1
    user.click("Resume")
    user.wait(lambda: user.loaded)
    assert hub.ranges[-1].startswith("bytes=")
    assert (folders.models / "maker/Tiny-GGUF/tiny-Q8_0.gguf").read_bytes() == model_bytes


def test_the_queue_runs_in_order_and_cancel_leaves_nothing(user, hub, folders, model_bytes):
    hub.repositories["maker/tiny"] = {"a.gguf": model_bytes, "b.gguf": model_bytes}
    hub.faults = ["stall"]
    user.start().window.show_models(1)
    page, downloads = user.window.models_window.hub, user.services.downloads
    for name in "ab":
        user.enter(page.query, f"{hub.url}/maker/tiny/blob/main/{name}.gguf")
        user.wait(lambda: page.notice.isHidden())
        user.click("Download", page)
    assert [item.state for item in downloads.items] == [State.RUNNING, State.WAITING]
    user.wait(downloads.items[0].download.received)
    downloads.cancel(downloads.items[0])
    hub.released.set()
    user.wait(lambda: not downloads.items)
    user.settle()
    assert [path.name for path in (folders.models / "maker/tiny").iterdir()] == ["b.gguf"]


def test_the_library_names_what_cannot_chat_and_deletes_only_our_own(user, folders, models, model_bytes, tmp_path):
    (folders.models / "ours.gguf").write_bytes(model_bytes)
    (folders.models / "cut.gguf").write_bytes(model_bytes[:-500])
    (theirs := tmp_path / "user/.lmstudio/models/maker/theirs").mkdir(parents=True)
    (theirs / "theirs.gguf").write_bytes(model_bytes)
    user.start(folders.models / "ours.gguf").window.show_models(0)
    user.settle()
    page = user.window.models_window.local
    assert [(row[0], row[3], row[4], row[5]) for row in cells(page.table)] == [
        ("ours", "4,096", "Model's own", "DesktopChat"),
        ("theirs", "4,096", "Model's own", "LM Studio"),
        ("cut", "", "Cannot chat", "DesktopChat"),
    ]
    page.table.setCurrentItem(page.table.topLevelItem(2))
    assert "is incomplete" in page.details.text()
    page.table.setCurrentItem(page.table.topLevelItem(1))
    assert not page.remove_button.isEnabled()
    page.table.setCurrentItem(page.table.topLevelItem(0))
    user.click("Delete", page)
    user.click("Delete", user.dialog())
    user.wait(lambda: len(cells(page.table)) == 2)
    assert not (folders.models / "ours.gguf").exists()
    assert user.loaded is None


def test_a_bad_file_is_named_and_the_app_lives(user, models):
    user.start(models.scripted("llama-spm", [2], values={"general.architecture": "futurenet"}))
    assert "futurenet" in user.problem
    user.window.open_files([models.speaking("Hello")])
    user.send("Hi")
    assert user.last.content == "Hello"


def test_hardware_settings_are_the_models_and_take_effect(user, models):
    section = user.start(models.random("attention")).open_panel().hardware
    user.enter(user.window.panel.memory.context.number, "512")
    user.pick(section.kv_type, "q8_0")
    user.pick(section.layer_mode, "All")
    loaded = user.restart().loaded
    assert (loaded.hardware, loaded.context_size) == (Hardware("all", context=512, kv_type="q8_0"), 512)
    section = user.window.panel.hardware
    assert "512 tokens" in section.estimate.text()
    if not user.services.library.machine.gpus:
        assert user.problem.startswith("0 layers are offloaded, not all: ")
        assert section.gpu_help.isVisible()
    user.click("Unload model")
    user.settle()
    assert section.status.text() == "The model is not loaded."


def test_saved_contexts_are_visible_and_read_ahead_is_a_setting(user, folders, models):
    user.start(models.random("attention")).type("word " * 1000)
    user.settle()
    user.restart().choose("File", "Preferences")
    dialog = user.dialog()
    user.settle()
    assert not dialog.usage.text().endswith("0 MB on disk")
    dialog.read_ahead.click()
    user.enter(dialog.disk, "0")
    user.settle()
    assert not list(folders.contexts.glob("*/*"))
    user.restart().chat.change(hardware=Hardware(context=1100))
    user.send("")
    assert user.last.reply.reused_tokens == 0
