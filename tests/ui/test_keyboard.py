import pytest
from PySide6.QtGui import QGuiApplication
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from desktopchat.core.chat import StopReason
from desktopchat.core.settings import Hardware
from tests.support.chats import stored_chat
from tests.support.user import Key, Modifier

PLACES = {
    "a message": lambda user: user.view(0).body,
    "the transcript": lambda user: user.page.transcript,
    "the sidebar": lambda user: user.window.sidebar.list,
    "the model picker": lambda user: user.page.top_bar.models,
    "a button": lambda user: user.page.top_bar.panel_button,
    "the window": lambda user: user.window,
}


@pytest.mark.parametrize("place", PLACES)
def test_typing_anywhere_goes_to_the_composer(user, folders, place):
    for title in ("Other", "Mine"):
        stored_chat(folders, title, "ok")
    PLACES[place](user.start()).setFocus()
    for letter in "Oh no":
        QTest.keyClick(QApplication.focusWidget(), letter)
    PLACES[place](user).setFocus()
    QGuiApplication.clipboard().setText("!")
    user.press(Key.Key_V, modifier=Modifier.ControlModifier)
    assert (user.composer.box.text(), user.chat.chat.title) == ("Oh no!", "Mine")


def test_esc_stops_a_reply_wherever_the_focus_is(user, models):
    user.start(models.speaking("la ", "di ", repeat=True)).chat.change(hardware=Hardware(context=10**6))
    user.send_and_watch("Sing")
    for place in [*PLACES.values(), lambda user: user.window.sidebar.search]:
        place(user).setFocus()
        user.press(Key.Key_Escape)
        user.settle()
        assert user.last.reply.stop.reason is StopReason.CANCELLED
        user.click("Retry", user.view())
        user.wait(lambda: user.last.content)
    user.press(Key.Key_Escape, QApplication.focusWidget() or user.window)
    user.settle()
    assert user.last.reply.stop.reason is StopReason.CANCELLED


def test_page_up_and_down_scroll_the_chat_from_the_composer(user, folders):
    stored_chat(folders, *["line\n" * 5] * 40)
    user.start().type("unsent")
    user.settle()
    user.press(Key.Key_PageUp)
    assert user.page.transcript.anchor is not None
    user.press(Key.Key_PageDown)
    assert (user.page.transcript.anchor, user.composer.box.hasFocus()) == (None, True)


def test_the_send_key_is_a_preference(user, models):
    user.start(models.speaking("Hello")).choose("File", "Preferences")
    user.pick(user.dialog().send_key, "Ctrl+Enter")
    user.restart().send("one")
    user.type("two")
    assert (user.chat.branch, user.composer.box.placeholderText()) == ([], "Message (Ctrl+Enter sends)")
    user.press(Key.Key_Return, modifier=Modifier.ControlModifier)
    user.settle()
    assert user.chat.branch[0].content == "one\ntwo"
