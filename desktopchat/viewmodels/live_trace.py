"""The tokens of the latest turn as one trace that grows in place, so that the raw view draws only what is new."""

from desktopchat.chat.open_chat import Recording
from desktopchat.chat.turn import Turn
from desktopchat.core.recording import join
from desktopchat.core.tokens import Trace
from desktopchat.core.tree import MessageTree


class LiveTrace:
    def __init__(self) -> None:
        self._turn: Turn | None = None
        self._recording: Recording | None = None
        self._trace = Trace()
        self._taken = 0

    def follow(self, turn: Turn) -> None:
        self._turn = turn

    def of(self, message_id: str, tree: MessageTree) -> Trace | None:
        """None unless the turn wrote this reply, and nothing in its prompt has been deleted since."""
        recordings = self._turn.recordings if self._turn else []
        recording = next((each for each in recordings if each.message_id == message_id), None)
        if not recording or any(source not in tree for source in recording.sources):
            return None
        if recording is not self._recording:
            self._recording, self._trace, self._taken = recording, join(recording.prompt, []), 0
        for tokens in recording.generated[self._taken :]:
            self._trace.extend(tokens)
            self._taken += 1
        return self._trace
