import json

import pytest

from desktopchat.core.parts import Document, Reasoning, Text
from tests.exchange.helpers import only_chat, texts
from tests.support.samples import as_lines


def turns(speaker="role", text="content", roles=("user", "assistant"), wrap=str, answer="Six."):
    return [{speaker: role, text: wrap(said)} for role, said in zip(roles, ("Legs?", answer), strict=True)]


SHAPES = {
    "an id beside messages": {"conversation_id": "1", "messages": turns()},
    "roles under conversations": {"conversations": turns()},
    "from under messages": {"messages": turns("from", "value", ("human", "gpt"))},
    "parts with values": {"messages": turns(wrap=lambda text: [{"type": "text", "value": text}])},
    "parts with text": {"contents": turns("role", "parts", ("user", "model"), lambda text: [{"text": text}])},
    "any name for the list": {"dialogue": turns("speaker", "text", ("prompter", "AI"))},
    "capitals": {"Messages": turns("Role", "Content", ("User", "Assistant"))},
    "a list as JSON": {"messages": json.dumps(turns())},
    "a prompt beside messages": {"prompt": "Legs?", "messages": turns()},
    "a bare list": turns(),
    "a list of lists": [turns()],
    "pairs": {"conversations": [{"human": "Legs?", "assistant": "Six."}]},
    "strings": {"conversation": ["Legs?", "Six."]},
    "alpaca": {"instruction": "Legs?", "input": "", "output": "Six.", "history": []},
    "completion": {"prompt": "Legs?", "completion": "Six."},
    "completion as messages": {"prompt": turns()[:1], "completion": turns()[1:]},
    "question": {"question": "Legs?", "answer": "Six."},
}
PREFERENCES = {
    "strings": {"prompt": "Legs?", "chosen": "Six.", "rejected": "Ten."},
    "turns": {"conversations": turns()[:1], "chosen": turns()[1], "rejected": turns(answer="Ten.")[1]},
    "whole chats": {"prompt": "Legs?", "chosen": turns(), "rejected": turns(answer="Ten.")},
    "transcripts": {key: f"\n\nHuman: Legs?\n\nAssistant: {text}" for key, text in [("chosen", "Six."), ("rejected", "Ten.")]},
    "openai": {"input": {"messages": turns()[:1]}, "preferred_output": turns()[1:], "non_preferred_output": turns(answer="Ten.")[1:]},
    "ranked": {"instruction": "Legs?", "output": ["Six.", "Ten."]},
}  # fmt: skip


@pytest.mark.parametrize("shape", SHAPES)
def test_a_training_record_is_recognised_by_its_shape(bring, service, shape):
    assert bring(SHAPES[shape]).problems == []
    assert [(each.role, each.content) for each in only_chat(service).messages] == [
        ("user", "Legs?"),
        ("assistant", "Six."),
    ]
    assert bring(SHAPES[shape]).unchanged == 1


@pytest.mark.parametrize("shape", PREFERENCES)
def test_the_rejected_answer_is_a_branch(bring, service, shape):
    bring(PREFERENCES[shape])
    whole = only_chat(service)
    assert (texts(whole), [each.content for each in whole.messages]) == (["Legs?", "Six."], ["Legs?", "Six.", "Ten."])


def test_alpaca_with_a_system_prompt_history_and_input(bring, service):
    bring({"system": "Count.", "history": [["Wings?", "Two."]], "instruction": "Legs?", "input": "A fly", "output": 6})
    whole = only_chat(service)
    assert (whole.chat.options.system_prompt, texts(whole)) == ("Count.", ["Wings?", "Two.", "Legs?\n\nA fly", "6"])


def test_records_with_their_own_ids_stay_apart_however_alike(bring):
    assert len(bring(as_lines({"conversation_id": key, "messages": turns()} for key in "ab")).added) == 2


def test_each_line_that_is_a_list_of_messages_is_a_chat(bring):
    assert len(bring(as_lines([turns(), turns(answer="Ten.")])).added) == 2


def test_pictures_are_named_reasoning_is_split_and_tools_are_left_out(bring, service):
    question = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,a/b"}},
        {"type": "text", "text": "Legs?"},
    ]
    messages = [
        {"role": "user", "content": question},
        {"role": "assistant", "tool_calls": [{}]},
        {"role": "tool", "content": {"legs": 6}},
        {"role": "assistant", "content": "<think>A fly.</think>Six."},
    ]
    bring({"messages": messages, "images": ["photos/fly.jpg"]})
    assert [each.parts for each in only_chat(service).branch()] == [
        (Document("Picture", ""), Document("fly.jpg", ""), Text("Legs?")),
        (Reasoning("A fly."), Text("Six.")),
    ]
