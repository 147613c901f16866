from contextlib import closing

import pytest

from tests.support.backends import InProcessBackend
from tests.support.driver import Driver


@pytest.fixture
def driver(folders):
    with closing(Driver(folders, InProcessBackend)) as driver:
        yield driver
