import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QColor, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QLineEdit

from desktopchat.store.search import matches
from desktopchat.ui import theme
from tests.support.chats import stored_chat
from tests.support.user import Key, Modifier

ALL = ["Work", "Plan", "Budget", "Today", "Open"]


@pytest.fixture
def filed(user, folders):
    for title, folder in (("Budget", "Work"), ("Plan", "Work"), ("Open", "")):
        stored_chat(folders, title, "ok", folder=folder)
    assert user.start().sidebar_titles() == ALL
    return user


def drag(user, titles, point):
    view = user.window.sidebar.list
    data = view.model().mimeData([view.indexAt(user.place_of(title)) for title in titles])
    for kind in (QDragEnterEvent, QDropEvent):
        event = kind(QPointF(point), Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Modifier.NoModifier)
        QApplication.sendEvent(view.viewport(), event)


@pytest.mark.parametrize("by", ["mouse", "keyboard"])
def test_deleting_a_folder_takes_its_chats_and_no_other(filed, by):
    if by == "mouse":
        filed.right_click_chat("Work")
        filed.choose("Delete folder and its 2 chats")
    else:
        filed.click_chat("Work")
        filed.press(Key.Key_Delete)
    assert filed.sidebar_titles() == ["Today", "Open"]
    assert filed.page.notices.undo.text.text() == "Deleted the folder “Work” and its 2 chats."
    filed.click("Undo")
    assert set(filed.restart().sidebar_titles()) == set(ALL if by == "mouse" else ["Work", "Today", "Open"])


def test_a_folder_can_be_renamed_and_removed(filed):
    filed.right_click_chat("Work")
    filed.choose("Rename folder")
    filed.enter(filed.window.sidebar.list.findChild(QLineEdit), "R & D")
    filed.wait(lambda: filed.sidebar_titles() == ["R & D", *ALL[1:]])
    filed.right_click_chat("R & D")
    filed.choose("Remove folder")
    assert filed.restart().sidebar_titles() == ["Today", "Open", "Plan", "Budget"]


def test_the_menu_is_for_the_row_under_the_pointer_and_names_what_went(filed):
    filed.right_click_chat("Today")
    assert QApplication.activePopupWidget() is None
    filed.right_click_chat("Budget")
    filed.choose("Delete")
    assert (filed.sidebar_titles(), filed.page.notices.undo.text.text()) == (
        ["Work", "Plan", "Today", "Open"],
        "Deleted “Budget”.",
    )


def test_chats_are_dragged_into_and_out_of_a_folder(filed):
    drag(filed, ["Open"], filed.place_of("Work"))
    assert filed.sidebar_titles() == ["Work", "Open", "Plan", "Budget"]
    drag(filed, ["Plan", "Budget"], QPoint(50, 400))
    assert filed.restart().sidebar_titles() == ["Work", "Open", "Today", "Plan", "Budget"]


def test_blank_chats_do_not_pile_up_and_one_with_settings_is_kept(filed):
    for _ in range(3):
        filed.click("New chat")
        filed.click_chat("Open")
    assert filed.restart().sidebar_titles().count("New chat") == 1
    filed.click("New chat")
    filed.chat.change(system_prompt="Mine")
    filed.click_chat("Open")
    filed.click("New chat")
    assert (filed.sidebar_titles().count("New chat"), filed.chat.options.system_prompt) == (2, "")


def test_search_marks_its_matches(user, folders):
    def marked_pixels():
        image, found = user.window.sidebar.list.grab().toImage(), QColor(theme.colours().found)
        return sum(image.pixelColor(x, y) == found for x in range(image.width()) for y in range(60))

    stored_chat(folders, "Lunch", "filler " * 50 + "at the Café", title="Title")
    user.start()
    assert not marked_pixels()
    user.type("cafe", user.window.sidebar.search)
    user.wait(lambda: user.sidebar_titles() == ["Title"])
    assert marked_pixels() > 50


@pytest.mark.parametrize(
    ("text", "query", "found"),
    [("Résumé, presume, resumed", "resume", ["Résumé", "resume"]), ("私は東京に", "東京", ["東京"]), ("a (b) C++", "c++ b", ["b", "C"]), ("x", " ", [])],
)  # fmt: skip
def test_what_is_marked_is_what_the_index_matches(text, query, found):
    assert [text[start:end] for start, end in matches(text, query)] == found


def test_the_model_names_a_chat_after_its_first_reply(user, models):
    user.start(models.speaking("Hooting ", "owls"), model_titles=True).send("Which birds?")
    assert user.sidebar_titles() == ["Today", "Hooting owls"]


def test_a_pinned_chat_is_neither_counted_in_its_folder_nor_deleted_with_it(filed):
    filed.right_click_chat("Plan")
    filed.choose("Pin")
    assert filed.sidebar_titles() == ["Pinned", "Plan", "Folders", "Work", "Budget", "Today", "Open"]
    filed.right_click_chat("Work")
    filed.choose("Delete folder and its 1 chat")
    assert filed.sidebar_titles() == ["Pinned", "Plan", "Today", "Open"]
