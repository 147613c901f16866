import json

import pytest

from desktopchat.core.parts import Document, Reasoning, Text
from tests.exchange.helpers import START, chatgpt, only_chat, said, texts


def mark(*fields):
    return "\ue200" + "\ue202".join(fields) + "\ue201"


CITE, SOURCE = mark("cite", "turn0search2"), "([Zoo](https://zoo.example))"


@pytest.mark.parametrize(
    ("written", "references", "shown"),
    [("In " + mark("entity", '["place","Wales",1]') + " too.", [], "In Wales too."),
     ("Buy " + mark("product_entity", '["turn0product1","Kelp"]'), [], "Buy Kelp"),
     ("See " + mark("url", "Otters", "https://zoo.example"), [], "See [Otters](https://zoo.example)"),
     (mark("url", "Otters", "turn0search1"), [{"type": "url", "alt": "[Otters](https://a.example)"}], "[Otters](https://a.example)"),
     (f"They swim. {CITE}", [], "They swim."),
     (f"They swim.{CITE}", [{"type": "hidden"}, {"type": "grouped_webpages", "alt": SOURCE}], f"They swim. {SOURCE}"),
     (f"A{CITE}, b{CITE}.", [{"type": "grouped_webpages", "alt": SOURCE}], "A, b."),
     (f"A{mark('cite', 'x')}, b{CITE}.", [{"type": "webpage", "matched_text": CITE, "alt": SOURCE}], f"A, b {SOURCE}."),
     ("A\n\n" + mark("image_group", '{"query":["an otter"]}') + "\n\nB", [{"type": "image_group", "alt": "![](https://a.example/1.png)"}], "A\n\nB"),
     ("\ue203Fur.\ue204\ue206 Claws【12:3†notes.pdf】. 【Note】", [], "Fur. Claws. 【Note】"),
     ("Stopped \ue200cite\ue202turn0se", [], "Stopped"),
     ("Never closed \ue200cite\ue202turn0 but goes on", [], "Never closed but goes on"),
     (':::writing{id="1" subject="Fish"}\nDear keeper,\n\nMore.\n:::\nSend it.', [], "Subject: Fish\n\nDear keeper,\n\nMore.\nSend it."),
     (":::note\nKept \uf8ff\n:::", [], ":::note\nKept \uf8ff\n:::")],
)  # fmt: skip
def test_marks_give_way_to_their_words(bring, service, written, references, shown):
    bring(chatgpt(said("user", "Otters?"), said("assistant", written, content_references=references)))
    assert texts(only_chat(service)) == ["Otters?", shown]


def test_files_are_named_once_with_what_the_export_has_of_them(bring, service):
    pictures = [{"content_type": "image_asset_pointer", "asset_pointer": f"sediment://{key}"} for key in ("f2", "f3")]
    quote = said("tool") | {"content": {"content_type": "tether_quote", "url": "f1", "text": "Feed at six."}}
    attachments = [{"id": "f1", "name": "rota.txt"}, {"id": "f2", "name": "pool.png"}]
    drawn = said("tool", pictures[0] | {"metadata": {"dalle": {"gen_id": "1"}}})
    bring(chatgpt(said("user", "", *pictures, attachments=attachments), quote, drawn))
    assert [message.parts for message in only_chat(service).branch()] == [
        (Document("rota.txt", "Feed at six."), Document("pool.png", ""), Document("Picture", "")),
        (Document("Picture", ""),),
    ]


def test_a_canvas_and_its_changes_can_be_read(bring, service):
    created = json.dumps({"name": "feed", "type": "code/python", "content": "fish = 1"})
    updated = json.dumps({"updates": [{"pattern": ".*", "replacement": "fish = 2"}]})
    bring(
        chatgpt(
            said("assistant", created, recipient="canmore.create_textdoc"),
            said("assistant", updated, recipient="canmore.update_textdoc"),
            said("tool", "Done", canvas={"textdoc_type": "code/python"}),
            said("assistant", '{"name": "cut', recipient="canmore.create_textdoc"),
        )
    )
    assert texts(only_chat(service)) == [
        "**feed**\n\n```python\nfish = 1\n```",
        "**Changed in the canvas**\n\n```python\nfish = 2\n```",
        '{"name": "cut',
    ]


def test_o1s_reasoning_comes_in_but_no_other_tools_output(bring, service):
    tools = said("tool", "Count paws.", name="a8km123"), said("tool", "4", name="python")
    bring(chatgpt(said("user", "Paws?"), *tools, said("assistant", "Four.")))
    assert only_chat(service).branch()[1].parts == (Reasoning("Count paws."), Text("Four."))


@pytest.mark.parametrize(("fields", "pinned"), [({"pinned_time": START}, True), ({"is_starred": True}, True), ({"pinned_time": None}, False)])  # fmt: skip
def test_the_pin(bring, service, fields, pinned):
    bring(chatgpt(said("user", "Hi"), **fields))
    assert only_chat(service).chat.pinned is pinned
