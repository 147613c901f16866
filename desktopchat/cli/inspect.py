"""Commands that need only a model's vocabulary."""

import json
import sys
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from desktopchat.core.chat import Chat, Message
from desktopchat.core.errors import AppError, ModelError
from desktopchat.core.events import Checked, Finding, Request
from desktopchat.core.files import MAX_TEXT_BYTES, decode_text, read_text
from desktopchat.engine.model import open_vocabulary
from desktopchat.exchange.training import read_message
from desktopchat.library.verdicts import Verdicts
from desktopchat.paths import Folders
from desktopchat.prompt import catalogue
from desktopchat.store.database import Database
from desktopchat.store.settings import SettingsStore


def read_input() -> str:
    return decode_text(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), "Standard input")


def print_findings(checked: Checked) -> None:
    for finding in checked.findings:
        if finding.needs_attention:
            print(finding.message, file=sys.stderr)


def check_thinking(choice: str | None, checked: Checked) -> None:
    if choice and choice not in checked.thinking_options:
        options = ", ".join(checked.thinking_options) or "none"
        raise AppError(f"This template has no thinking choice called {choice}; it has {options}.")


def prompt(arguments: Namespace, folders: Folders) -> int:
    messages = _read_messages(arguments.file)
    request = _request(arguments, folders)
    with open_vocabulary(arguments.model, Verdicts(folders.cache)) as model:
        formatter = model.formatter_for(request)
        result = formatter.prompt(request.chat, messages)
        check_thinking(arguments.thinking, checked := formatter.report(request.settings))
        print_findings(checked)
    print(json.dumps({"text": result.text, "ids": result.ids}, ensure_ascii=False) if arguments.json else result.text)
    return 0


def check(arguments: Namespace, folders: Folders) -> int:
    request = _request(arguments, folders)
    try:
        with open_vocabulary(arguments.model, Verdicts(folders.cache)) as model:
            checked = model.formatter_for(request).report(request.settings)
        usable, template, stop_ids, findings = checked.usable, checked.template.name, checked.stop_ids, checked.findings
    except ModelError as error:
        usable, template, stop_ids, findings = False, "", {}, (Finding(error.code, str(error)),)
    if arguments.json:
        listed = [{"code": each.code, "message": each.message, "repaired": each.repaired} for each in findings]
        result = {"usable": usable, "template": template, "eog_ids": list(stop_ids), "findings": listed}
        print(json.dumps(result, ensure_ascii=False))
    elif usable:
        print(f"Template: {template}")
        print("Stops at:", ", ".join(f"{name} ({token})" for token, name in stop_ids.items()))
        for finding in findings:
            print(f"{'Repaired' if finding.repaired else 'Warning'} [{finding.code}]: {finding.message}")
        if not findings:
            print("All checks pass.")
    if not usable:
        raise AppError(findings[-1].message)
    return 0


def _request(arguments: Namespace, folders: Folders) -> Request:
    with closing(Database(folders.database)) as database:
        settings = SettingsStore(database).for_model(str(arguments.model))
    template = catalogue.from_name_or_file(arguments.template, settings) if arguments.template else None
    return Request(Chat(template=template, thinking=getattr(arguments, "thinking", None) or ""), settings)


def _read_messages(path: Path) -> list[Message]:
    name = "Standard input" if str(path) == "-" else path.name
    try:
        entries = json.loads(read_input() if str(path) == "-" else read_text(path))
    except (ValueError, RecursionError) as error:
        raise AppError(f"{name} is not valid JSON: {error}.") from error
    entries = entries.get("messages") if isinstance(entries, dict) else entries
    if not entries or not isinstance(entries, list):
        raise AppError(f'{name} must hold a list of messages, each with a "role" and a "content".')
    messages = []
    for number, entry in enumerate(entries, 1):
        try:
            role, content, reasoning = read_message(entry)
            if role is None:
                raise ValueError("tool messages are not supported")
        except ValueError as error:
            raise AppError(f"Message {number} of {name} cannot be used: {error}.") from error
        except (KeyError, TypeError, AttributeError) as error:
            raise AppError(f'Message {number} of {name} needs a "role" and a "content".') from error
        messages.append(Message(role, content, reasoning))
    return messages
