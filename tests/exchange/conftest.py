import json

import pytest

from desktopchat.core.stopping import StopFlag


@pytest.fixture
def bring(service, tmp_path):
    def bring(content, name="chats.json"):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return service.archive.import_files([path], lambda fraction: None, StopFlag())

    return bring
