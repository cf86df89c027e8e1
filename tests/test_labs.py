"""Runs each lab's notebook with its solutions, and sees that no check passes a blank."""

import json
import re
from pathlib import Path

import pytest

from .conftest import needs_native

LABS = sorted(Path(__file__).parents[1].glob("labs/*.ipynb"))


def run(source, names):
    exec(compile(source, "<cell>", "exec"), names)


@needs_native
@pytest.mark.slow
@pytest.mark.parametrize("path", LABS, ids=lambda path: path.stem)
def test_a_lab(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    sources, names, solved = ["".join(cell["source"]) for cell in cells], {}, 0
    for number, cell in enumerate(cells):
        if cell["metadata"].get("tags") == ["blank"]:
            blank, check, help_ = sources[number : number + 3]
            with pytest.raises(Exception):  # noqa: B017, PT011 (an unfilled blank fails in any way)
                run(f"{blank}\n{check}", dict(names))
            run(re.search(r"```python\n(.*?)```", help_, re.DOTALL)[1], names)
            solved += 1
        elif cell["cell_type"] == "code":
            run(sources[number], names)
    assert solved >= 4
