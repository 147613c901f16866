"""Reads and writes replies' recorded tokens. `core/recording.py` says how prompts are shared."""

from collections.abc import Collection, Iterable

from desktopchat.core.recording import ANY_MESSAGE, Generated, Recordings, Segment, gap
from desktopchat.core.tokens import Trace
from desktopchat.store.connection import Connection
from desktopchat.store.rows import pack, unpack

_ANCESTRY = """WITH RECURSIVE ancestry (number) AS (
    {}
    UNION SELECT parent FROM segments JOIN ancestry USING (number) WHERE parent IS NOT NULL
)"""


class RecordingStore:
    def __init__(self, connection: Connection, revision: int) -> None:
        self._connection = connection
        self._revision = revision

    def load(self, chat_id: str, message_id: str) -> tuple[list[Segment], list[Trace]]:
        """A reply's prompt, and what it generated."""
        query = self._connection.query
        prompt: list[Segment] = []
        generated: list[Trace] = []
        statement = "SELECT prompt, tokens FROM generated WHERE chat = ? AND message = ? ORDER BY number"
        for last, tokens in query(statement, chat_id, message_id):
            if last is not None:
                found = query(
                    _ANCESTRY.format("SELECT ?")
                    + " SELECT source, tokens FROM ancestry CROSS JOIN segments USING (number) ORDER BY number",
                    last,
                )
                prompt, generated = [Segment(source, unpack(packed)) for source, packed in found], []
            generated.append(unpack(tokens))
        return prompt, generated

    def load_all(self, chat_id: str) -> Recordings:
        recordings, stream = Recordings(), self._connection.stream
        indexes: dict[int, int] = {}
        statement = "SELECT number, parent, source, tokens FROM segments WHERE chat = ? ORDER BY number"
        for number, parent, source, tokens in stream(statement, chat_id):
            recordings.segments.append(Segment(source, unpack(tokens), indexes.get(parent)))
            indexes[number] = len(indexes)
        statement = "SELECT message, prompt, tokens FROM generated WHERE chat = ? ORDER BY number"
        for message_id, last, tokens in stream(statement, chat_id):
            if last is not None or message_id not in recordings.replies:
                recordings.replies[message_id] = Generated(indexes.get(last), Trace())
            recordings.replies[message_id].tokens.extend(unpack(tokens))
        return recordings

    def start(self, chat_id: str, message_id: str, prompt: Iterable[Segment], tokens: Trace) -> None:
        """Replaces whatever was recorded of the reply."""
        last = None
        for segment in prompt:
            last = self._share(chat_id, last, segment)
        self.remove(chat_id, message_id)
        self.append(chat_id, message_id, tokens, last)

    def append(self, chat_id: str, message_id: str, tokens: Trace, prompt: int | None = None) -> None:
        self._connection.query(
            "INSERT INTO generated (chat, revision, message, prompt, tokens) VALUES (?, ?, ?, ?, ?)",
            *(chat_id, self._revision, message_id, prompt, pack(tokens)),
        )

    def save_all(self, chat_id: str, recordings: Recordings) -> None:
        numbers: dict[int | None, int | None] = {None: None}
        for index, segment in enumerate(recordings.segments):
            numbers[index] = self._share(chat_id, numbers[segment.parent], segment)
        for message_id, generated in recordings.replies.items():
            self.append(chat_id, message_id, generated.tokens, numbers[generated.prompt])

    def remove(self, chat_id: str, message_id: str) -> None:
        self._connection.query("DELETE FROM generated WHERE chat = ? AND message = ?", chat_id, message_id)

    def erase(self, chat_id: str, message_ids: Collection[str]) -> None:
        """Leaves a gap where these messages stood in prompts, and drops the segments that no reply needs now."""
        for source in (*message_ids, ANY_MESSAGE):
            self._connection.query(
                "UPDATE segments SET revision = ?, source = '', tokens = ? WHERE chat = ? AND source = ?",
                *(self._revision, pack(gap()), chat_id, source),
            )
        self._connection.query(
            _ANCESTRY.format("SELECT prompt FROM generated WHERE chat = ?1 AND prompt IS NOT NULL")
            + " DELETE FROM segments WHERE chat = ?1 AND number NOT IN ancestry",
            chat_id,
        )

    def _share(self, chat_id: str, parent: int | None, segment: Segment) -> int:
        values = (chat_id, parent, segment.source, pack(segment.tokens))
        known: int | None = self._connection.value(
            "SELECT number FROM segments WHERE chat = ? AND parent IS ? AND source = ? AND tokens = ?", *values
        )
        statement = "INSERT INTO segments (chat, parent, source, tokens, revision) VALUES (?, ?, ?, ?, ?)"
        return known or self._connection.insert(statement, *values, self._revision)
