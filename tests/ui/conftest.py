import pytest

from tests.support.user import User


@pytest.fixture(scope="session")
def qapp_cls():
    from desktopchat.app import Application

    return lambda arguments: Application()


@pytest.fixture
def user(qtbot, folders):
    """Someone at the real window, which they have yet to open."""
    user = User(qtbot, folders)
    yield user
    user.quit()
