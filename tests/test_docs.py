"""The docs' code and the examples run, and the docs' tables are the code's."""

import re
from pathlib import Path

import pytest

import glassformer as gf

from . import manual
from .conftest import command, needs_native, python

ROOT = Path(__file__).parent.parent
PAGES = {
    path.name: (path, path.read_text(encoding="utf-8"))
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
}


@pytest.mark.slow
@needs_native
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.torch] if 'backend="torch"' in text else [])
        for name, (_, text) in PAGES.items()
        if "```python" in text or "```console" in text
    ],
)
def test_the_docs_show_what_is_printed(name):
    result = python("-m", "tests.manual", PAGES[name][0], timeout=900, PYTHONPATH=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("shown", "is_right"),
    [
        ("a 1.25\nb 7 end", True),
        ("a 1.26 ... end", True),
        ("... b ...", True),
        ("a 1.27 ...", False),
        ("... b 8 ...", False),
        ("a 1.25", False),
        ("... end ... a", False),
    ],
)
def test_a_wrong_output_is_noticed(shown, is_right):
    assert manual.matches(shown, "a   1.25\nb   7 end\n") == is_right


@pytest.mark.slow
@needs_native
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("induction_heads", "head 5.5"),
        ("induction_circuit", r"head 5.5 .*from head 4.11.* to [1-6]?\d%"),
        ("ioi_circuit", r"look\? 8\.6"),
        ("ioi_faithfulness", r"END: 10\.7 .*8\.6 .*26 heads: (8|9|10)\d%"),
        ("greater_than", r"\[8, 9, 10, 11\].*read: 9\.1 "),
        (
            "causal_tracing",
            "Jordan plays the sport of basketball, and now golf.*football, and now football",
        ),
        ("steering", "ocean"),
        ("learned_steering", r"\n'.*'\n.*(sea|ocean|waves)"),
        ("tuned_lens", r"logit lens: [2-9].*tuned lens: [01]\."),
        pytest.param(
            "linear_probe", r"0\.resid_pre +accuracy +50%.*100%", marks=pytest.mark.oracle
        ),
        ("function_vector", "Warsaw.*Athens"),
    ],
)
def test_examples(name, expected):
    result = python(ROOT / "examples" / f"{name}.py", timeout=600)
    assert re.search(expected, result.stdout, re.DOTALL), result.stdout + result.stderr


@pytest.mark.slow
@needs_native
def test_the_example_of_top_examples(data):
    result = python(ROOT / "examples" / "top_examples.py", data("wikitext2-test.txt"), timeout=600)
    assert len(re.findall(r"(?m)^ +\d+\.\d\d  .*\[.+\]", result.stdout)) == 5, result.stderr


def test_every_tap_is_documented(family_folder):
    for tap in gf.load(family_folder).taps.values():
        name = tap.name.replace(f"blocks.{tap.layer}.", "blocks.N.")
        assert f"| `{name}` | {', '.join(tap.axes)} | {tap.meaning} |" in PAGES["taps.md"][1]


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    path, text = PAGES[name]
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [target for target in targets if not (path.parent / target).exists()] == []


def test_every_public_name_exists():
    for module in (gf, gf.lens):
        assert [name for name in dir(module) if not hasattr(module, name)] == []


@pytest.mark.slow
@needs_native
def test_the_induction_circuit_of_a_model_that_copies(tmp_path):
    assert (
        command("train", "--task", "copy", "--out", tmp_path / "run", timeout=600).returncode == 0
    )
    printed = python(ROOT / "examples/induction_circuit.py", tmp_path / "run").stdout
    assert re.search(
        r"head 1\.\d .*from head 0\.\d.*from \d{2,3}% to [12]?\d%", printed, re.DOTALL
    ), printed
