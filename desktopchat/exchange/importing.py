"""Imports chats, recognising each record's format."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from desktopchat.core.errors import AppError, StorageError, explain
from desktopchat.core.stopping import StopFlag
from desktopchat.core.tree import WholeChat
from desktopchat.core.units import counted
from desktopchat.exchange import chatgpt, llama_cpp_ui, lm_studio, lossless, training
from desktopchat.exchange.records import Record, read_records

# The training formats come last: the others have a "messages" key too.
_READERS: list[Any] = [lossless, llama_cpp_ui, lm_studio, chatgpt, training]
_MAX_LEADING_FAILURES = 1000
Outcome = Literal["added", "extended", "unchanged"]
Add = Callable[[WholeChat], Outcome]


@dataclass
class ImportReport:
    added: list[str] = field(default_factory=list)
    extended: list[str] = field(default_factory=list)
    unchanged: int = 0
    problems: list[str] = field(default_factory=list)

    @property
    def total(self) -> int:
        return len(self.added) + len(self.extended) + self.unchanged

    def count(self, chat_id: str, outcome: Outcome) -> None:
        if outcome == "unchanged":
            self.unchanged += 1
        else:
            (self.added if outcome == "added" else self.extended).append(chat_id)

    def __str__(self) -> str:
        parts = [f"Imported {counted(len(self.added), 'chat')}"]
        parts += [f"added new messages to {len(self.extended):,}"] if self.extended else []
        parts += [f"{self.unchanged:,} already here"] if self.unchanged else []
        parts += [f"{len(self.problems):,} could not be read"] if self.problems else []
        return "; ".join(parts) + "."


def import_files(paths: list[Path], add: Add, progress: Callable[[float], None], stop: StopFlag) -> ImportReport:
    report = ImportReport()

    def report_part(part: float) -> None:
        progress((index + part) / len(paths))

    for index, path in enumerate(paths):  # noqa: B007
        try:
            _import_file(path, add, report, report_part, stop)
        except StorageError:
            raise
        except (AppError, OSError) as error:
            report.problems.append(explain(error) if isinstance(error, OSError) else str(error))
    return report


def _import_file(path: Path, add: Add, report: ImportReport, progress: Callable[[float], None], stop: StopFlag) -> None:
    before, problems = report.total, []
    try:
        for record in llama_cpp_ui.gather_sessions(read_records(path, progress)):
            if stop.is_set():
                return
            try:
                whole = _read(record)
                report.count(whole.chat.id, add(whole))
            except ValueError as error:
                problems.append(f"{record.place}: {str(error).rstrip('.')}.")
                if report.total == before and len(problems) > _MAX_LEADING_FAILURES:
                    break
            # Gives another writer, such as a streaming reply, its turn.
            time.sleep(0.0002)
        if report.total == before:
            reason = f" ({problems[0].rstrip('.')})" if problems else ""
            problems = [f"{path.name} holds no chats that DesktopChat can read{reason}."]
    finally:
        report.problems += problems


def _read(record: Record) -> WholeChat:
    if record.problem:
        raise ValueError(record.problem)
    reader = isinstance(record.value, dict) and next((r for r in _READERS if r.recognises(record.value)), None)
    if not reader:
        raise ValueError("it is not a chat in a known format")
    try:
        whole: WholeChat = reader.read(record.value)
    except KeyError as error:
        raise ValueError(f"the field {error} is missing") from error
    except (AppError, msgspec.MsgspecError) as error:
        raise ValueError(str(error)) from error
    except (TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
        raise ValueError("a field has the wrong type") from error
    return whole
