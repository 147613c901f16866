"""The export formats. PDF is drawn by Qt, so its writer lives with the widgets."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from desktopchat.core.files import replacing
from desktopchat.core.tree import WholeChat
from desktopchat.exchange import documents, lossless, tokens, training
from desktopchat.store.chats import ChatStore, DamagedChat


class Format(NamedTuple):
    label: str
    suffix: str
    write: Callable[[Iterable[WholeChat]], Iterator[str]] | None
    needs_traces: bool = False


FORMATS = {
    "markdown": Format("Markdown", ".md", documents.write_markdown),
    "html": Format("HTML", ".html", documents.write_html),
    "pdf": Format("PDF", ".pdf", None),
    "json": Format("JSON, with every branch", ".json", lossless.write, needs_traces=True),
    "openai": Format("OpenAI messages", ".jsonl", training.write_openai),
    "sharegpt": Format("ShareGPT", ".jsonl", training.write_sharegpt),
    "tokens": Format("Token ids", ".jsonl", tokens.write, needs_traces=True),
}


def load_chats(store: ChatStore, chat_ids: list[str] | None, form: Format, problems: list[str]) -> Iterator[WholeChat]:
    """The given chats, or else all that hold anything, oldest first. A damaged one among all is only reported."""
    for chat_id in chat_ids or [summary.id for summary in reversed(store.summaries())]:
        try:
            whole = store.load_whole(chat_id, form.needs_traces)
        except DamagedChat as error:
            if chat_ids:
                raise
            problems.append(str(error))
        else:
            if chat_ids or whole.messages or (whole.chat.draft and form is FORMATS["json"]):
                yield whole


def write_file(path: Path, texts: Iterable[str]) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        file.writelines(texts)
