"""The docs' table of what each kind of model can do is the one that the refusals use."""

from pathlib import Path
from typing import get_args

from glassformer.core.capabilities import CAPABILITIES
from glassformer.core.config import Kind


def test_the_docs_show_the_table():
    page = (Path(__file__).parents[2] / "docs" / "families.md").read_text("utf-8")
    for kinds in set(CAPABILITIES.values()):
        names = ", ".join(f"`{name}`" for name, own in CAPABILITIES.items() if own == kinds)
        marks = " | ".join("Yes" if kind in kinds else "No" for kind in get_args(Kind))
        assert f"| {names} | {marks} |" in page
