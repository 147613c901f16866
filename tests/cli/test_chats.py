"""Listing and deleting, and `ask` beside other writers and a dying engine."""

import json
import sys
from functools import partial

import pytest

from desktopchat.exchange.exporting import FORMATS
from tests.support.chats import everything_stored, stored_chat
from tests.support.processes import helpers_of, running, wait_for
from tests.support.terminal import shown_on_a_terminal


@pytest.fixture
def singing(models, service):
    """An `ask` in mid-reply, and its chat's id."""

    def written():
        return next(
            (whole for whole in service.archive.wholes(None, FORMATS["json"]) if whole.branch()[-1].content), None
        )

    endless = models.speaking("la ", "di ", repeat=True)
    with running("ask", "xylophonic", "--model", endless, "--context", "1000000") as process:
        yield process, wait_for(written).chat.id


def test_messages_are_listed_and_deleted_by_id(command, folders):
    chat = stored_chat(folders, "xylophonic", "Two\n\x1b[31m", "Three")
    listed = json.loads(command("list", chat.id, "--json").stdout)
    assert [(each["role"], each["text"]) for each in listed] == [
        ("user", "xylophonic"),
        ("assistant", "Two\n\x1b[31m"),
        ("user", "Three"),
    ]
    assert command("list", chat.id).stdout.splitlines()[1] == f"{listed[1]['id']} assistant Two [31m"
    assert (
        command("delete", chat.id, listed[0]["id"], "nope", status=1).stderr
        == "This chat has no message with the id nope.\n"
    )
    assert json.loads(command("list", chat.id, "--json").stdout) == listed
    assert command("delete", chat.id, listed[0]["id"], listed[1]["id"]).stdout == ""
    assert json.loads(command("list", chat.id, "--json").stdout) == listed[2:]
    assert (command("list").stdout, b"ylophonic" in everything_stored(folders)) == (f"{chat.id} Three\n", False)
    command("delete", chat.id)
    for arguments in (["list", chat.id], ["delete", chat.id]):
        assert command(*arguments, status=1).stderr == f"There is no chat with the id {chat.id}.\n"


def test_deleting_a_chat_while_ask_writes_in_it(command, singing, folders):
    process, chat_id = singing
    command("delete", chat_id)
    assert process.communicate()[1] == "The chat was deleted while the model was writing, so nothing of it is kept.\n"
    assert (process.returncode, command("list").stdout, list(folders.contexts.iterdir())) == (1, "", [])
    assert b"ylophonic" not in everything_stored(folders)


def test_when_the_engine_dies_ask_keeps_the_text_and_says_one_sentence(command, singing):
    process, chat_id = singing
    helpers_of(process.pid)[0].kill()
    (sentence,) = process.communicate()[1].splitlines()
    assert (process.returncode, sentence.startswith("The engine ")) == (1, True)
    assert json.loads(command("list", chat_id, "--json").stdout)[-1]["text"].startswith("la ")


def test_ask_says_what_it_leaves_out(command, folders, models):
    chat = stored_chat(folders, "x" * 200, "ok", model=models.speaking("Hello"))
    result = command("ask", "y" * 100, "--chat", chat.id, "--context", "256")
    assert result.stderr == "The context holds 256 tokens, so the chat's first 2 messages had to be left out.\n"


def test_escapes_are_harmless_on_a_terminal_and_exact_in_a_pipe(command, models, tmp_path):
    on_a_terminal = partial(shown_on_a_terminal, sys.executable, "-m", "desktopchat")
    text = "\x1b]0;title\x07\x9b2J\rover"
    model = models.speaking(text)
    assert command("ask", "Hi", "--model", model).stdout.startswith("\x1b]0;title\x07\x9b2J")
    assert on_a_terminal("ask", "Hi", "--model", model) == "␛]0;title␇\\u009b2J␍over\n"
    assert json.loads(on_a_terminal("list", command("list").stdout.split()[0], "--json"))[-1]["text"] == text
    (tmp_path / "bad.jsonl").write_text(json.dumps({"messages": [{"role": "\x1b[31m", "content": "x"}]}))
    for arguments in (["import", tmp_path / "bad.jsonl"], ["export", "--format", "markdown"]):
        shown = on_a_terminal(*arguments)
        assert (bool(shown), set(shown) & set("\x1b\x07\x9b\r")) == (True, set())
