import json
from datetime import datetime

import pytest

from desktopchat.core.parts import Document, Reasoning, Text
from tests.exchange.helpers import START, answered, asked, llama_cpp, lm_studio, only_chat, open_webui, texts, zipped
from tests.support.samples import as_lines


def parts(service):
    return [message.parts for message in only_chat(service).branch()]


def test_lm_studio_keeps_a_turn_that_is_only_a_file_and_dates_each_turn(bring, service):
    bring(lm_studio(asked({"type": "file", "fileIdentifier": "map.png"}), answered(9_000_000, "The Nile.")))
    whole = only_chat(service)
    assert parts(service) == [(Document("map.png", ""),), (Text("The Nile."),)]
    assert (whole.chat.created, whole.chat.updated) == (START, START + 9_000_000)
    assert [message.created for message in whole.messages] == [START + 9_000_000] * 2


def test_llama_cpp_names_files_splits_reasoning_and_shows_the_last_turn(bring, service):
    extra = [{"type": "TEXT", "name": "tide.csv", "content": "6:10"}, {"type": "IMAGE", "name": "bay.png"}]
    bring(llama_cpp({"extra": extra}, "<think>\nRead it.\n</think>\n\nAt six.", "Why?", "Use `<think>`.", current=1))
    assert parts(service) == [
        (Document("tide.csv", "6:10"), Document("bay.png", "")),
        (Reasoning("Read it."), Text("At six.")),
        (Text("Why?"),),
        (Text("Use `<think>`."),),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_open_webuis_export_and_its_inner_chat_are_one(bring, service, order):
    for record in [open_webui(), [{"id": "x", "chat": open_webui(), "updated_at": START + 2}]][::order]:
        assert bring(record).problems == []
        whole = only_chat(service)
        assert (whole.chat.title, whole.chat.updated, whole.chat.options.system_prompt) == (
            "Paint",
            START + 2,
            "One word.",
        )
        assert (texts(whole), [each.content for each in whole.messages[1:]]) == (
            ["A colour?", "Teal."],
            ["Teal.", "Ochre."],
        )


def test_open_webuis_reasoning_and_files(bring, service):
    reply = (
        '<details type="reasoning" done="true">\n<summary>Thought</summary>\n&gt; Blue &amp; green.\n</details>\n'
        '<details type="tool_calls" result="a > b">\n<summary>Ran</summary>\n</details>\nTeal.'
    )
    files = [{"name": "walls.md", "file": {"data": {"content": "North"}}}, {"type": "image", "url": "data:,x"}]
    bring(open_webui(reply, files=files))
    assert parts(service) == [
        (Document("walls.md", "North"), Document("Picture", ""), Text("A colour?")),
        (Reasoning("Blue & green."), Text("Teal.")),
    ]


def test_claude_with_files_reasoning_artifacts_and_branches(bring, service, tmp_path):
    artifact = {"type": "tool_use", "name": "artifacts", "input": {"title": "Sum", "language": "sh", "content": "bc"}}
    old = '<antThinking>Write it.</antThinking>\n<antArtifact type="text/markdown" title="Note">\nTwo.</antArtifact>'
    files = {
        "attachments": [{"file_name": "a.txt", "extracted_content": "1+1"}],
        "files": [{"file_name": "a.txt"}, {"file_name": "b.png"}],
    }
    messages = [
        {"uuid": "1", "sender": "human", "text": "", "content": [], **files},
        {"uuid": "2", "sender": "assistant", "text": old},
        {"uuid": "3", "sender": "assistant", "parent_message_uuid": "1", "text": "Not supported",
         "content": [{"type": "thinking", "thinking": "Add."}, {"type": "text", "text": "Run:"}, artifact]},
    ]  # fmt: skip
    chat = {"uuid": "c", "name": "Sums", "updated_at": "2024-07-03T09:46:40.000000Z", "chat_messages": messages}
    report = bring(zipped(tmp_path, {"conversations.json": json.dumps([chat]), "users.json": "[{}]"}))
    whole = only_chat(service)
    assert (report.problems, whole.chat.title, whole.chat.updated) == ([], "Sums", START)
    assert parts(service) == [
        (Document("a.txt", "1+1"), Document("b.png", "")),
        (Reasoning("Add."), Text("Run:\n\n**Sum**\n\n```sh\nbc\n```")),
    ]
    assert whole.messages[1].parts == (Reasoning("Write it."), Text("**Note**\n\nTwo."))


def jan(thread):
    turns = {"user": {"text": "A tree?"}, "assistant": {"reasoning": "Any.", "text": "Elm."}}
    lines = [
        {"id": role, "thread_id": thread, "role": role, "created_at": START * 1000,
         "content": [{"type": kind, "text": {"value": text}} for kind, text in content.items()]}
        for role, content in turns.items()
    ]  # fmt: skip
    details = {"id": thread, "title": f"Trees {thread}", "assistants": [{"instructions": "Be short."}]}
    return {"messages.jsonl": as_lines(lines), "thread.json": json.dumps(details, indent=2)}


@pytest.mark.parametrize("chosen", ["messages.jsonl", "thread.json"])
def test_jan_by_either_of_its_files(bring, service, tmp_path, chosen):
    for name, text in jan("a").items():
        (tmp_path / name).write_text(text)
    bring(jan("a")[chosen], chosen)
    chat = only_chat(service).chat
    assert (chat.title, chat.updated, chat.options.system_prompt) == ("Trees a", START, "Be short.")
    assert parts(service) == [(Text("A tree?"),), (Reasoning("Any."), Text("Elm."))]


def test_jans_threads_in_a_zip_with_or_without_their_titles(bring, service, tmp_path):
    members = {f"threads/{thread}/{name}": text for thread in "abc" for name, text in jan(thread).items()}
    del members["threads/c/thread.json"]
    assert bring(zipped(tmp_path, members)).problems == []
    assert sorted(summary.title for summary in service.summaries()) == ["A tree?", "Trees a", "Trees b"]


HEADER = {"user_name": "Ann", "character_name": "Bard", "create_date": "2024-7-3@09h05m07s"}
SONG = {"name": "Ann", "is_user": True, "is_system": True, "send_date": "July 3, 2024 12:06pm", "mes": "A song?"}


def test_sillytavern_with_swipes_as_branches(bring, service):
    notice = {"name": "System", "is_system": True, "mes": "Welcome!", "extra": {"type": "generic"}}
    reply = {"name": "Bard", "is_user": False, "mes": "La la!", "swipes": ["La la.", "Hum."], "swipe_id": 0}
    bring(as_lines([HEADER, notice, SONG, reply]))
    whole = only_chat(service)
    assert (whole.chat.title, texts(whole)) == ("Bard", ["A song?", "La la!"])
    assert [each.content for each in whole.messages if each.parent == whole.messages[0].id] == ["La la!", "Hum."]
    assert [datetime.fromtimestamp(each) for each in (whole.chat.created, whole.messages[0].created)] == [
        datetime(2024, 7, 3, 9, 5, 7),
        datetime(2024, 7, 3, 12, 6),
    ]


def test_sillytaverns_group_chats_have_no_header_and_name_who_speaks(bring, service, tmp_path):
    def group(second):
        return as_lines([SONG, {"name": second, "mes": "No."}, {"name": "Bard", "mes": "Yes."}])

    bring(zipped(tmp_path, {"a.jsonl": group("Cook"), "b.jsonl": group("Monk")}))
    assert sorted(texts(service.archive.whole(each.id)) for each in service.summaries()) == [
        ["A song?", "Cook: No.", "Bard: Yes."],
        ["A song?", "Monk: No.", "Bard: Yes."],
    ]


def test_a_sillytavern_checkpoint_is_a_branch_of_its_chat(bring, service):
    for middle in ("La.", "Hum."):
        bring(as_lines([HEADER, SONG, {"name": "Bard", "mes": middle}, SONG | {"mes": "More"}]))
    assert [each.content for each in only_chat(service).messages] == ["A song?", "La.", "More", "Hum.", "More"]
