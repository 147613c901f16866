from dataclasses import replace

import pytest

from desktopchat.chat import edits
from desktopchat.core.chat import Chat, Message, Reply
from desktopchat.core.parts import Document, Reasoning, Text
from desktopchat.core.tree import ChatState, MessageTree, WholeChat
from desktopchat.exchange.assembly import stable_id
from tests.exchange.helpers import (
    START,
    answered,
    asked,
    chatgpt,
    llama_cpp,
    lm_studio,
    only_chat,
    open_webui,
    said,
    texts,
)

NILE = asked("Longest?"), answered(10, "Nile.")
VOLGA = asked("In Europe?"), answered(20, "Volga.")
CONGO = asked("Deepest?"), answered(30, "Congo.")
MARKED = "Yes.\ue200cite\ue202turn0search0\ue201"
OTTERS = chatgpt(said("user", "", attachments=[{"name": "pup.png"}]), said("assistant", MARKED), said("user", "Thanks"))


def released(chat_id, turns, created=START, title="Rivers"):
    """A chat as version 0.1 stored it, from each node's id, role and content."""
    messages = []
    for key, role, content in turns:
        parent = messages[-1].id if messages else None
        messages.append(Message.of(role, content, parent=parent, id=stable_id(chat_id, key), created=created))
    return ChatState(Chat(chat_id, title, bool(title), created, created, leaf=messages[-1].id), MessageTree(messages))


def released_otters():
    return released(stable_id("chatgpt", "c"), [("1", "assistant", MARKED), ("2", "user", "Thanks")], title="Otters")


def released_rivers():
    said = ["Longest?", "Nile.", "In Europe?", "Volga."]
    turns = [(f"{n}.0", ("user", "assistant")[n % 2], text) for n, text in enumerate(said)]
    return released(stable_id("lm-studio", START * 1000, ["Longest?"], "Rivers"), turns)


def keep(service, state):
    service.archive.add(WholeChat(state.chat, list(state.tree)))


def corrected(state, index, text):
    *history, old = state.branch()[: index + 1]
    return edits.correct_message(old.id, Message.of(old.role, text), history)(state)


def contents(service):
    return sorted(message.content for message in only_chat(service).messages)


def test_a_turn_deleted_in_lm_studio_stays_on_a_branch(bring, service):
    bring(lm_studio(*NILE, *VOLGA))
    bring(lm_studio(*NILE, *CONGO, asked("How deep?")))
    whole = only_chat(service)
    assert (texts(whole), len(whole.messages)) == (["Longest?", "Nile.", "Deepest?", "Congo.", "How deep?"], 7)
    assert bring(lm_studio(*NILE, *VOLGA)).unchanged == 1


def test_an_older_file_does_not_take_the_place_of_a_newer(bring, service):
    bring(lm_studio(*NILE, *CONGO))
    bring(lm_studio(*NILE, *VOLGA))
    assert (texts(only_chat(service))[-1], len(contents(service))) == ("Congo.", 6)


@pytest.mark.parametrize(
    ("later", "shown", "count"),
    [(lm_studio(*NILE, *CONGO), ["Longest?", "Nile.", "Deepest?", "Congo."], 6),
     (lm_studio(*VOLGA, *CONGO, name="Renamed"), ["In Europe?", "Volga.", "Deepest?", "Congo."], 6),
     (lm_studio(asked("Longest river?"), NILE[1], *CONGO), ["Longest river?", "Nile.", "Deepest?", "Congo."], 7),
     (lm_studio(NILE[0], answered(10, "Amazon."), *CONGO), ["Longest?", "Amazon.", "Deepest?", "Congo."], 7),
     (lm_studio(NILE[0], answered(10, "Nile.", "Amazon.", chosen=1), *VOLGA, *CONGO),
      ["Longest?", "Amazon.", "In Europe?", "Volga.", "Deepest?", "Congo."], 7)],
    ids=["middle deleted", "start deleted and renamed", "question edited", "reply edited", "version switched"],
)  # fmt: skip
def test_a_change_in_lm_studio_doubles_nothing(bring, service, later, shown, count):
    bring(lm_studio(*NILE, *VOLGA, *CONGO))
    bring(later)
    assert (texts(only_chat(service)), len(contents(service))) == (shown, count)
    assert bring(later).unchanged == 1


def test_two_chats_may_share_a_millisecond(bring):
    assert len(bring([lm_studio(*NILE), lm_studio(NILE[0], answered(50, "Amazon."), name="Other")]).added) == 2


@pytest.mark.parametrize("record", [lm_studio(asked("A colour?"), answered(1, "Teal.")), open_webui()])
def test_another_apps_chat_is_left_alone_however_alike(bring, record):
    assert len(bring([llama_cpp("A colour?", "Teal."), record]).added) == 2


def test_a_question_that_is_asked_twice_is_kept_twice(bring, service):
    bring(lm_studio(asked("Go on"), asked("Go on"), answered(1, "No."), asked("Go on"), answered(1, "No.")))
    assert texts(only_chat(service)) == ["Go on", "Go on", "No.", "Go on", "No."]


def test_a_message_edited_in_place_elsewhere_becomes_a_version(bring, service):
    bring(llama_cpp("When?", "Six.", "Sure?"))
    bring(llama_cpp("When?", "Seven.", "Sure?"))
    assert (texts(only_chat(service)), len(contents(service))) == (["When?", "Seven.", "Sure?"], 4)


def test_a_released_import_loses_its_marks_and_gets_its_missing_turns(bring, service):
    keep(service, released_otters())
    assert len(bring(OTTERS).extended) == 1
    assert [each.parts for each in only_chat(service).branch()] == [
        (Document("pup.png", ""),),
        (Text("Yes."),),
        (Text("Thanks"),),
    ]
    assert (len(contents(service)), service.archive.search("turn0search0"), bring(OTTERS).unchanged) == (3, [], 1)


@pytest.mark.parametrize("name", ["Rivers", "Renamed"])
def test_a_released_lm_studio_import_gets_its_dates(bring, service, name):
    keep(service, released_rivers())
    assert str(bring(lm_studio(*NILE, *VOLGA, name=name))) == "Imported 0 chats; brought 1 up to date."
    whole = only_chat(service)
    assert (whole.chat.updated, [each.created - START for each in whole.messages]) == (START + 20, [10, 10, 20, 20])


def test_a_released_llama_cpp_import_gets_its_files_and_reasoning_apart(bring, service):
    turns = [("0", "user", "6:10\n\nWhen?"), ("1", "assistant", "<think>Read.</think>Six.")]
    keep(service, released(stable_id("llama.cpp", "c"), turns))
    bring(llama_cpp({"content": "When?", "extra": [{"name": "t.csv", "content": "6:10"}]}, turns[1][2]))
    assert [each.parts for each in only_chat(service).messages] == [
        (Document("t.csv", "6:10"), Text("When?")),
        (Reasoning("Read."), Text("Six.")),
    ]


@pytest.mark.parametrize("is_bare", [False, True], ids=["open webui", "training"])
def test_a_chat_that_was_released_as_training_data_is_found(bring, service, is_bare):
    chat_id = stable_id([("user", "A colour?", ""), ("assistant", "Teal.", "")])
    keep(service, released(chat_id, [("0", "user", "A colour?"), ("1", "assistant", "Teal.")], START + 999, ""))
    bring({"messages": open_webui()["messages"]} if is_bare else open_webui())
    chat = only_chat(service).chat
    assert (chat.title, chat.updated, chat.options.system_prompt, len(contents(service))) == (
        ("A colour?", START + 999, "", 2) if is_bare else ("Paint", START + 2, "One word.", 3)
    )


def test_the_users_title_pin_folder_settings_and_turns_stay(bring, service):
    state = released_otters()
    own = edits.in_order(
        edits.set_listing({"title": "Mine", "folder": "Zoo"}),
        edits.set_options({"system_prompt": "Be wet."}),
        edits.add_message(Message.of("assistant", "Welcome."), state.branch()),
    )
    keep(service, state := own(state))
    bring(
        chatgpt(*(node["message"] for node in OTTERS["mapping"].values()), said("assistant", "Bye."), is_starred=True)
    )
    assert (only_chat(service).chat, contents(service)) == (state.chat, ["", "Bye.", "Thanks", "Welcome.", "Yes."])


def test_a_correction_keeps_the_later_turns(bring, service):
    keep(service, corrected(released_rivers(), 1, "Amazon."))
    bring(lm_studio(*NILE, *VOLGA))
    assert (texts(only_chat(service)), len(contents(service))) == (["Longest?", "Amazon.", "In Europe?", "Volga."], 5)


def test_a_reply_that_was_continued_here_stays_as_it_is(bring, service):
    state = released_rivers()
    longer = replace(state.branch()[-1], parts=(Text("Volga. It is long."),), reply=Reply(token_ids=(1, 2)))
    keep(service, replace(state, tree=state.tree.with_message(longer)))
    bring(lm_studio(*NILE, *VOLGA))
    assert contents(service) == ["In Europe?", "Longest?", "Nile.", "Volga. It is long."]


def test_a_leaner_export_takes_nothing_away(bring, service):
    bring(
        chatgpt(
            said("user", "Hi", attachments=[{"name": "a"}]), said("tool", "Hm", name="a8km123"), said("assistant", "Yo")
        )
    )
    assert bring(chatgpt(said("user", "Hi"), said("tool"), said("assistant", "Yo"))).unchanged == 1
