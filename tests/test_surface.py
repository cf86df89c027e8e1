import json

from . import surface

# Their default is now None. That is False, unless the model was loaded with bos=True.
WIDENED = {
    f"glassformer.lens.{name}(bos=False)" for name in ("patch", "path_patch", "attribution_patch")
}


def test_all_that_was_released_is_still_there(tmp_path):
    released = json.loads(surface.RECORDED.read_text(encoding="ascii"))
    assert sorted(set(released) - WIDENED - set(surface.facts(tmp_path))) == []
