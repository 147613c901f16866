"""Small dialogs that ask or tell one thing."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QDialog, QLineEdit, QWidget

from desktopchat.core.files import valid_unicode
from desktopchat.ui import theme
from desktopchat.ui.fields import TextBox
from desktopchat.ui.widgets import Action, Button, Item, column, label, row, usable_size


def _show(
    parent: QWidget | None,
    title: str,
    text: str,
    body: list[Item],
    verb: str,
    on_accept: Action,
    dismissal: str = "Cancel",
) -> QDialog:
    dialog = QDialog(parent and parent.window())
    dialog.setWindowTitle(title)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    accept = Button(verb, dialog.accept, "primary")
    buttons = row(None, Button(dismissal, dialog.reject), accept)
    dialog.setLayout(column(label(text, wrap=True), *body, buttons, spacing=12, margins=16))
    accept.setDefault(bool(body))
    dialog.setMinimumWidth(420)
    dialog.accepted.connect(on_accept)
    dialog.resize(420, dialog.heightForWidth(420))
    dialog.open()
    return dialog


def confirm(parent: QWidget, title: str, question: str, verb: str, on_yes: Action) -> None:
    _show(parent, title, question, [], verb, on_yes)


def ask_text(parent: QWidget, title: str, prompt: str, on_text: Callable[[str], object], secret: bool = False) -> None:
    """An empty secret is passed on, since that is how one is removed."""
    field = QLineEdit(maxLength=500, echoMode=QLineEdit.EchoMode.Password if secret else QLineEdit.EchoMode.Normal)
    field.setAccessibleName(title)

    def accept() -> None:
        if (text := valid_unicode(field.text()).strip()) or secret:
            on_text(text)

    _show(parent, title, prompt, [field], "Save", accept)


def show_details(parent: QWidget | None, title: str, summary: str, details: str) -> QDialog:
    box = TextBox("Details")
    box.setReadOnly(True)
    box.setFont(theme.code_font())
    box.setPlainText(details)
    copy = partial(QGuiApplication.clipboard().setText, details)
    dialog = _show(parent, title, summary, [(box, 1)], "Copy details", copy, "Close")
    dialog.resize(QSize(640, 400).boundedTo(usable_size(dialog)))
    return dialog
