import json

from . import surface


def test_all_that_was_released_is_still_there(tmp_path):
    released = json.loads(surface.RECORDED.read_text(encoding="ascii"))
    assert sorted(set(released) - set(surface.facts(tmp_path))) == []
