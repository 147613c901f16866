import json
import sys

import pytest
from pypdf import PdfReader
from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QAbstractButton, QAbstractSpinBox, QApplication, QLineEdit, QMenu, QPlainTextEdit

from desktopchat.store.context_folders import digest
from desktopchat.ui import theme
from desktopchat.ui.bug_reports import BugReports
from tests.support.chats import everything_stored, stored_chat
from tests.support.user import Key, Modifier


def current_hit(view):
    marks = view.body.extraSelections()
    return marks[-1].cursor.selectedText()


def test_chats_can_be_renamed_pinned_filed_and_duplicated(user, folders):
    stored_chat(folders, "Ancient", "a", updated=1.0)
    stored_chat(folders, "Recent", "b")
    user.start().shortcut("F2")
    user.enter(user.window.sidebar.list.findChild(QLineEdit), "<b>R & D</b>")
    user.wait(lambda: user.sidebar_titles() == ["Today", "<b>R & D</b>", "Older", "Ancient"])
    user.choose("Chat", "Duplicate")
    user.settle()
    user.choose("Chat", "Pin")
    user.click_chat("Ancient")
    user.choose("Chat", "Move to folder", "New folder")
    user.answer("Work")
    expected = ["Pinned", "<b>R & D</b> (copy)", "Folders", "Work", "Ancient", "Today", "<b>R & D</b>"]
    assert user.restart().sidebar_titles() == expected
    user.click_chat("Work")
    assert "Ancient" not in user.sidebar_titles()
    user.click_chat("<b>R & D</b> (copy)")
    assert user.shown_text() == "b"


def test_a_deleted_chat_can_be_undone_and_is_then_really_gone(user, folders, models):
    stored_chat(folders, "Keep this", "ok")
    user.start(models.speaking("Hi")).click("New chat")
    user.send("xylophonic secret")
    user.restart()
    assert b"xylophonic" in everything_stored(folders)
    (context,) = folders.contexts.glob(f"{digest(user.chat.id)}*/*")
    user.choose("Chat", "Delete")
    assert user.sidebar_titles() == ["Today", "Keep this"]
    user.click("Undo")
    assert user.shown_text(0) == "xylophonic secret"
    user.choose("Chat", "Delete")
    user.workspace.deletions.let_pass()
    user.settle()
    assert b"xylophonic" not in everything_stored(folders)
    assert not context.parent.exists()


def test_held_keys_delete_nothing_and_every_deletion_can_be_undone(user, folders):
    for title in ("One", "Two", "Three"):
        stored_chat(folders, title, "ok")
    chats, before = user.start().window.sidebar.list, user.sidebar_titles()
    chats.setFocus()
    user.press(Key.Key_Backspace)
    QApplication.sendEvent(chats, QKeyEvent(QEvent.Type.KeyPress, Key.Key_Delete, Modifier.NoModifier, autorep=True))
    assert user.sidebar_titles() == before
    for _ in range(2):
        user.press(Key.Key_Delete, chats)
    assert user.sidebar_titles() == ["Today", "One"]
    for _ in range(2):
        user.composer.box.setFocus()
        user.shortcut("Ctrl+Z")
    assert user.sidebar_titles() == before


def test_an_open_edit_box_and_a_prefill_survive_another_chat_and_a_restart(user, folders):
    stored_chat(folders, "Other", "ok")
    stored_chat(folders, "Mine", "ok")
    user.start().click("Begin the reply with my words")
    user.type("Well,", user.composer.prefill)
    user.shortcut("Ctrl+E")
    user.type(", edited", user.view(0).findChild(QPlainTextEdit))
    user.click_chat("Other")
    assert (user.composer.prefill.text(), user.view(0).is_editing) == ("", False)
    for come_back in (lambda: user.click_chat("Mine"), user.restart):
        come_back()
        assert (user.composer.prefill.text(), user.composer.prefill.isVisible()) == ("Well,", True)
        assert user.view(0).findChild(QPlainTextEdit).text() == "Mine, edited"
    user.click("Cancel", user.view(0))
    assert not user.restart().view(0).is_editing


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("temperature", "0,5", 0.5),
        ("min_p", "0.005", 0.005),
        ("max_tokens", "1,000", 1000),
        ("seed", "", None),
        ("top_k", "", 1),
    ],
)
def test_number_fields_take_what_was_meant(user, name, typed, value):
    panel = user.start().open_panel()
    field = (panel.reply.fields | panel.sampling.fields)[name].number
    user.enter(field, "1")
    user.enter(field, typed)
    assert getattr(user.chat.options.sampling, name) == value


def test_deleting_a_chat_mid_reply_stops_it(user, models):
    user.start(models.speaking("la ", "di ", repeat=True)).send("Sing", wait=False)
    user.choose("Chat", "Delete")
    user.settle()
    assert user.restart().sidebar_titles() == ["Today", "New chat"]


@pytest.mark.parametrize("query", ["東京", "NEEDL", "cafe"])
def test_search_jumps_to_the_hit(user, folders, query):
    filler = [f"Message {number}\n" * 5 for number in range(40)]
    stored_chat(folders, *filler[:11], "私は東京に住む needle café", *filler, title="Haystack", updated=1.0)
    stored_chat(folders, "Nothing here", "京都")
    user.start().shortcut("Ctrl+Shift+F")
    user.type(query, user.window.sidebar.search)
    user.wait(lambda: user.sidebar_titles() == ["Haystack"])
    user.press(Key.Key_Return)
    assert not user.view(11).visibleRegion().isEmpty()


def test_find_steps_through_a_chat(user, folders):
    stored_chat(folders, "🦉 owl", *["filler\n" * 9] * 30, "an Owl, an owl")
    user.start().shortcut("Ctrl+F")
    user.type("owl", user.page.find_bar.field)
    assert (user.page.find_bar.status.text(), current_hit(user.view(0))) == ("1 of 3", "owl")
    user.press(Key.Key_Return)
    assert current_hit(user.view()) == "Owl"
    user.press(Key.Key_Escape)
    assert not user.view().body.extraSelections()


def test_one_chat_a_selection_and_all_can_be_exported(user, folders, tmp_path):
    for title in ("Alpha", "Beta", "Gamma"):
        stored_chat(folders, title, "```python\nprint(1)\n```\n\n$x^2$ and | a |")
    user.start().choose("File", "Export selected", "Markdown")
    user.choose_file(tmp_path / "one.md")
    assert (tmp_path / "one.md").read_text("utf-8").startswith("# Gamma\n")
    user.click_chat("Alpha", Modifier.ControlModifier)
    user.choose("File", "Export selected", "JSON")
    user.choose_file(tmp_path / "two.json")
    assert [each["chat"]["title"] for each in json.loads((tmp_path / "two.json").read_bytes())] == ["Gamma", "Alpha"]
    user.choose("File", "Export all", "PDF")
    user.choose_file(tmp_path / "all.pdf")
    assert [page.extract_text().split()[0] for page in PdfReader(tmp_path / "all.pdf").pages] == [
        "Alpha",
        "Beta",
        "Gamma",
    ]


def test_a_long_chat_becomes_a_pdf_without_a_warning(user, folders, tmp_path):
    stored_chat(folders, "Long", "A paragraph of words.\n\n" * 1500)
    user.start().choose("File", "Export all", "PDF")
    user.choose_file(tmp_path / "long.pdf")
    assert len(PdfReader(tmp_path / "long.pdf").pages) > 20


def test_an_import_shows_up_and_names_what_it_left_out(user, tmp_path):
    good = json.dumps({"messages": [{"role": "user", "content": "Imported"}, {"role": "assistant", "content": "Yes"}]})
    (tmp_path / "chats.jsonl").write_text(f"{{broken\n{good}\n")
    user.start().choose("File", "Import")
    user.choose_file(tmp_path / "chats.jsonl")
    assert user.shown_text() == "Yes"
    assert "chats.jsonl, line 1" in user.page.notices.news.text.text()


def test_theme_zoom_and_layout_are_remembered(user, folders):
    stored_chat(folders, "Hi", "Hello")
    size = user.start().view().body.font().pointSizeF()
    user.choose("View", "Theme", "Dark")
    user.shortcut("Ctrl+=")
    user.shortcut("Ctrl+B")
    user.settle()
    for _ in range(2):
        assert (theme.colours(), user.window.sidebar.isHidden()) == (theme.DARK, True)
        assert user.view().body.font().pointSizeF() > size
        user.restart()


@pytest.mark.parametrize("raw", [False, True])
def test_tab_reaches_every_control_and_each_has_a_name(user, models, raw):
    user.start(models.speaking("Hi, [link](https://example.com)")).send("Hello")
    user.open_panel()
    if raw:
        user.shortcut("Ctrl+T")
    user.settle()
    user.type("x")
    user.settle()
    visited = []
    for _ in range(200):
        user.press(Key.Key_Tab)
        if (focus := QApplication.focusWidget()) is user.composer.box:
            break
        visited.append(focus)
    assert QApplication.focusWidget() is user.composer.box
    assert (user.page.raw.view if raw else user.view().body) in visited
    assert all(each.accessibleName() or (isinstance(each, QAbstractButton) and each.text()) for each in visited)
    controls = [*user.window.findChildren(QAbstractButton), *user.window.findChildren(QAbstractSpinBox)]
    # Arrow keys move within a group of segments.
    reachable = [
        each for each in controls if each.focusPolicy() != Qt.FocusPolicy.NoFocus and each.property("look") != "segment"
    ]
    assert not [
        each.accessibleName() for each in reachable if each.isVisible() and each.isEnabled() and each not in visited
    ]


def test_no_two_actions_share_a_shortcut(user):
    menus = user.start().window.findChildren(QMenu)
    keys = [key.toString() for menu in menus for action in menu.actions() for key in action.shortcuts()]
    assert len(keys) == len(set(keys)) > 25


def test_an_unexpected_error_is_shown_but_its_text_is_not_logged(user, folders):
    reports, secret = BugReports(folders.logs, user.start().window), "private " + "words"
    try:
        raise ValueError(secret)
    except ValueError:
        reports.report(*sys.exc_info())
    assert secret in user.dialog().findChild(QPlainTextEdit).toPlainText()
    user.click("Copy details", user.dialog())
    assert secret in user.clipboard
    log = (folders.logs / "desktopchat.log").read_text()
    assert "ValueError" in log
    assert secret not in log
    (folders.logs / "desktopchat.log").unlink()
