import json
import shutil

import pytest
from PySide6.QtWidgets import QLabel

from desktopchat.core.settings import Template
from desktopchat.ui.transcript.columns import ColumnsView
from tests.support.adapters import write_peft, write_skipping
from tests.support.chats import stored_chat, training_line
from tests.support.user import Key


@pytest.fixture
def wordy(models, folders):
    return shutil.copy(models.speaking("A", "B"), folders.models / "wordy.gguf")


@pytest.fixture
def curt(wordy, tmp_path):
    return write_skipping(tmp_path / "curt.gguf", wordy)


def drop(user, *paths):
    user.window.open_files(list(paths))
    user.settle()


def texts(widget):
    return " ".join(each.text() for each in widget.findChildren(QLabel) if each.isVisible())


def columns(user):
    def built():
        user.page.transcript.arrange()
        (view,) = [each for each in user.page.transcript.views.values() if isinstance(each, ColumnsView)]
        return view if len(view.columns) == len(user.chat.columns) else None

    user.wait(lambda: built() is not None)
    return built()


def test_a_dropped_adapter_finds_its_model_and_has_a_scale(user, models, wordy, curt):
    drop(user.start(models.random("attention")), curt)
    assert user.chat.options.model == str(wordy)
    user.send("Hi")
    assert (user.shown_text(), user.last.reply.author) == ("B", "wordy + curt")
    panel = user.open_panel()
    user.enter(panel.adapters.scales[str(curt)].number, "0.2")
    user.send("Again")
    assert (user.shown_text(), user.last.reply.author) == ("AB", "wordy + curt × 0.2")
    user.click("Remove curt", panel)
    assert user.chat.options.adapters == ()


def test_an_adapter_that_cannot_be_used_is_named_and_changes_nothing(user, wordy, tmp_path):
    user.start(wordy)
    for config, words in (({"use_dora": True}, "tune uses DoRA"), ({}, "the model has no blk.1.")):
        drop(user, write_peft(tmp_path / "tune", **config) / "adapter_config.json")
        assert words in texts(user.window)
        assert user.chat.options.adapters == ()


def test_side_by_side_then_one_is_picked(user, wordy, curt):
    drop(user.start(wordy), curt)
    user.click("Side by side", user.composer)
    user.send("Hi")
    user.wait(lambda: "They part at the first token" in columns(user).summary.text())
    first, second = columns(user).columns.values()
    assert [(each.title.text(), each.view.body.toPlainText()) for each in (first, second)] == [
        ("wordy + curt", "B"),
        ("wordy", "AB"),
    ]
    assert first.geometry().right() < second.geometry().left()
    user.click(second.parting.text(), second)
    assert user.page.raw.inspector.name.text() == "A"
    user.click("Chat")
    user.click("Go on with this", list(columns(user).columns.values())[1])
    user.settle()
    assert (user.shown_text(), user.view().versions.count.text(), user.chat.options.adapters) == (
        "AB",
        "2/2",
        (),
    )


def test_four_columns_go_in_two_rows_in_a_narrow_window(user, wordy):
    user.start(wordy).window.resize(800, 600)
    user.click("Side by side", user.composer)
    for _ in range(2):
        user.click("Add a column")
    user.send("Hi")
    first, second, third, fourth = (each.geometry() for each in columns(user).columns.values())
    assert (first.top(), third.top(), third.left()) == (second.top(), fourth.top(), first.left())
    assert first.bottom() < third.top() and fourth.bottom() < columns(user).height()


def test_an_imported_chat_is_scored_by_two_and_shows_their_difference(user, folders, wordy, curt):
    stored_chat(folders, "Hi", "AB", model=wordy)
    drop(user.start(), curt)
    user.shortcut("Ctrl+Shift+L")
    user.settle()
    scores = user.window.bench.scores
    assert scores.page.provenance.text().startswith("Loss 26.6")
    assert "The end token got 100" in texts(scores)
    user.pick(scores.second.model, "wordy")
    user.settle()
    assert scores.page.provenance.text().endswith("over 3 tokens, against 0.000")
    assert "They differ most at A, by -79.9" in texts(scores).replace("−", "-")
    scores.page.show_position(len(scores.page.view.trace.ids) - 4)
    assert "rank 2 · loss 79.9" in " ".join(each.text() for each in scores.page.inspector.facts)


def test_a_data_set_is_checked_filtered_and_opened(user, wordy, tmp_path):
    lines = [training_line("Easy <b>", "AB"), training_line("Hard", "No"), json.dumps({"text": "AB"})]
    (path := tmp_path / "set.jsonl").write_text("\n".join(lines))
    user.start(wordy).choose("Bench", "Check a data set")
    page = user.window.bench.data_set
    user.click("Open…", page)
    user.choose_file(path)
    assert "3 examples" in page.status.text.text()
    assert page.examples.order[0] == 1
    assert "assistant\nNo<|im_end|>" in page.page.view.trace.text()
    user.pick(page.filter, "No end token (1)")
    user.settle()
    assert list(page.examples.order) == [2]
    assert "stopping is never learnt" in texts(page.page)


@pytest.mark.parametrize(
    ("pasted", "verdict", "detail"),
    [
        ("<s><|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nB<|im_end|>", "They agree, token for token.", ""),
        ("<s><|im_start|>user\nBye<|im_end|>\n<|im_start|>assistant\n", "The formats agree.", ""),
        (
            "<s><|im_start|>user\nHi <|im_end|>\n<|im_start|>assistant\n",
            "The formats differ in 1 place.",
            "trainer had ␣",
        ),
        ("[1, 1, 3]", "The formats differ", "trainer had ▶ <s> (1)"),
    ],
)
def test_what_the_trainer_saw_is_set_against_our_prompt(user, wordy, pasted, verdict, detail):
    user.start(wordy).send("Hi")
    user.choose("Bench", "Compare with training")
    user.type(pasted, (page := user.window.bench.training).box)
    user.wait(lambda: page.verdict.text().startswith(verdict))
    assert detail in page.detail.text()
    assert bool(detail) == bool(page.differences)


def test_the_next_checkpoint_opens_with_the_last_ones_template(user, models, tmp_path):
    first, second = (shutil.copy(models.speaking("Hi"), tmp_path / f"step-{step}.gguf") for step in (100, 200))
    user.start(first).chat.change_model_settings(
        template="mine", custom_templates=(Template("mine", "Q: {{ messages[-1].content }} A:"),)
    )
    drop(user, second)
    user.send("Why?")
    assert user.chat.trace(user.last.id).text().endswith("Q: Why? A:Hi<|im_end|>")


def test_a_raw_completion_is_one_document_that_can_be_edited_anywhere(user, models):
    user.start(models.scripted("llama-bpe", [9906, 1917, 128001], name="llama-base")).click("Use raw completion")
    box = user.composer.box

    def complete():
        user.click("Continue the text")
        user.settle()

    user.type("One")
    user.press(Key.Key_Return)
    complete()
    assert box.text() == "One\nHello world<|end_of_text|>"
    assert not user.page.transcript.isVisible()
    first = user.last
    box.setTextCursor(box.document().find("world<|end_of_text|>"))
    user.type("there.")
    assert user.restart().composer.box.text() == "One\nHello there."
    complete()
    assert user.composer.box.text() == "One\nHello there.Hello world<|end_of_text|>"
    assert user.chat.trace(user.last.id).text() == "<|begin_of_text|>" + user.composer.box.text()
    assert user.chat.tree[first.id] == first
