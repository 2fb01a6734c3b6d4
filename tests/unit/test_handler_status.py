import json

import pytest

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.history.handler_status import HandlerStatus, OpenBreaker, read_status, status_folder


def test_the_file_has_the_documented_place_and_format(tmp_path):
    status = HandlerStatus(
        handler="main.1", breakers=[OpenBreaker(tool="bwa", user_id=None, open_until=12.5)], holds={7: "rule"}
    )
    status.write(status_folder(tmp_path / "tpv_oom.stop"))

    [path] = (tmp_path / "tpv_oom_status").iterdir()
    assert path.name == "main.1.json"
    assert json.loads(path.read_text()) == {
        **dict.fromkeys(("reason", "written_at", "host", "pid")),
        "mode": "unknown",
        "version": 1,
        "handler": "main.1",
        "breakers": [{"tool": "bwa", "user_id": None, "open_until": 12.5}],
        "holds": {"7": "rule"},
    }
    assert read_status(path) == status


def test_a_handlers_name_stays_inside_the_folder(tmp_path):
    HandlerStatus(handler="../a/b").write(tmp_path)
    assert [read_status(path).handler for path in tmp_path.iterdir()] == ["../a/b"]


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b'{"version": 2, "handler": "a"}'])
def test_an_unusable_file_is_named(tmp_path, content):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.json: it is damaged"):
        read_status(tmp_path / "a.json")
