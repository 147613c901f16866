"""Failures that a user can act on. Each message is one plain sentence."""


class AppError(Exception):
    """Shown to the user as it is."""


class Cancelled(Exception):
    """The user stopped the work."""


class StorageError(AppError):
    pass


class ModelError(AppError):
    """A model cannot be used. `code` is the name that `desktopchat check` reports."""

    def __init__(self, message: str, code: str = "damaged-file") -> None:
        super().__init__(message)
        self.code = code


class Unreachable(AppError):
    """A network failure, after which trying again may help."""


class OutOfMemory(AppError):
    pass


class TemplateError(AppError):
    def __init__(self, reason: str, line: int | None = None, *, runaway: bool = False) -> None:
        place = f" at line {line}" if line else ""
        super().__init__(f"The template failed{place}: {reason.rstrip('.')}.")
        self.line = line
        self.runaway = runaway


class ContextOverflow(AppError):
    def __init__(self, needed: int, size: int) -> None:
        super().__init__(
            f"This message needs {needed:,} tokens, but the context holds {size:,}: "
            "shorten it or raise the context length."
        )
        self.needed = needed
        self.size = size


def explain(error: OSError) -> str:
    """An operating system error as a sentence that names its file."""
    reason = error.strerror or str(error)
    return f"{reason}: {error.filename}." if error.filename else f"{reason}."
