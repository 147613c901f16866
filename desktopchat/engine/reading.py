"""Reads a prompt, in whichever way of attending is faster for its length."""

from collections.abc import Callable, Sequence

from desktopchat.engine.loading import LoadedModel
from desktopchat.engine.saving import SavedContext


def read_prompt(
    loaded: LoadedModel, saved: SavedContext, ids: Sequence[int], keep_going: Callable[[], bool], want_logits: bool
) -> None:
    """The model's context may be another one afterwards."""
    speed, start = loaded.speed, len(loaded.context.tokens)

    def switch(flash: bool | None) -> None:
        """The chat crosses over in its saved pieces, so no second copy of it is needed."""
        context = loaded.context
        if context.flash != flash and saved.save_whole(context):
            loaded.reopen(flash)
            saved.resume(loaded.context, ids, len(context.tokens))

    is_long = loaded.context.state.is_portable and speed.gains_by_switching(start, len(ids), loaded.size)
    if is_long and saved.has_room(speed.used_bytes(len(ids)) - speed.used_bytes(start)):
        switch(speed.flash_for_reading)
        saved.read(loaded.context, ids[: len(ids) - want_logits], keep_going, want_logits=False)
        if len(loaded.context.tokens) < len(ids) - want_logits:
            return
    switch(speed.flash_for_writing)
    saved.read(loaded.context, ids, keep_going, want_logits)
