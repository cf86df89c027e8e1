"""SyntaxGym's suites, and pairs on alternate lines."""

import json

import pandas
import pytest

import glassformer as gf
from glassformer.scoring.suites.formulas import Formula

from .. import tiny
from ..conftest import command, load

SURPRISALS = {("a", 1): 1.0, ("a", 2): 2.0, ("b-c", 2): 2.0005, ("a", None): 3.0}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("(1;%a%) < (2;%a%)", True),
        ("(2;%a%) = (2;%b-c%)", True),
        ("[(1;%a%) + (2;%a%)] = (*;%a%)", True),
        ("(*;%a%) - ((2;%a%) - (1;%a%)) > 1.5", True),
        ("(*;%a%) - (2;%a%) - (1;%a%) > 1.5", False),
        ("[(1;%a%) > 0] & [(1;%a%) > (2;%a%)]", False),
        ("(1;%a%) > 0 | (1;%a%) > (2;%a%)", True),
    ],
)
def test_formulas(text, holds):
    assert Formula(text).holds(SURPRISALS) is holds


@pytest.mark.parametrize(
    "text", ["(1;%a%)", "exit() < 1", "(1;%a%) < x", "9**9**9 < 1", "[" * 900, "1 < 2 < 3", ""]
)
def test_what_is_no_formula_is_refused(text):
    with pytest.raises(gf.InputError, match="cannot be read"):
        Formula(text)


def test_a_suite_is_judged_by_its_regions(folder, tmp_path):
    model, items = load(folder), [("the", " cat", "dog ."), ("a", "x", ""), ("a", "zq", "b")]
    formulas = ["(2;%a%) < (2;%b%)", "(1;%a%) = (1;%b%)"]
    path = tiny.write_suite(tmp_path / "own.json", formulas, items)
    first, second = gf.suite_file(model, path, tmp_path / "out.csv")

    def cost(before, text):
        return gf.surprisal(model, text.strip(), context=before, join="space").total if text else 0

    expected = [cost(before, text) for before, *texts in items for text in texts]
    assert list(pandas.read_csv(tmp_path / "out.csv").surprisal[1::2]) == pytest.approx(expected)
    correct = sum(a < b for a, b in zip(expected[::2], expected[1::2], strict=True))
    assert first[1:] == ("own", 0, 3, correct, "<|endoftext|>")
    assert second.accuracy == 1
    result = command("suite", path, "-m", folder, "--json", "--no-bos")
    assert "left out of the accuracy" in result.stderr
    shown = json.loads(result.stdout.splitlines()[1])
    assert (shown["start_token"], shown["items"], shown["accuracy"]) == (None, 0, None)


def test_a_space_that_ends_a_region_counts_as_in_syntaxgym(folder, tmp_path):
    path = tiny.write_suite(tmp_path / "own.json", items=[("the ", "cat", "dog")])
    with pytest.warns(gf.GlassformerWarning, match="ends in a space"):
        gf.suite_file(load(folder), path, tmp_path / "out.csv")
    total = pandas.read_csv(tmp_path / "out.csv").surprisal[:2].sum()
    assert total == pytest.approx(gf.surprisal(load(folder), "the  cat", verbatim=True).total)


def test_a_bad_suite_is_named(folder, tmp_path):
    path = tiny.write_suite(tmp_path / "own.json", ["(3;%a%) < 1"])
    with pytest.raises(gf.InputError, match=r"own.json: A prediction needs \(3;%a%\)"):
        gf.suite_file(load(folder), path)
    path.write_text("[]")
    with pytest.raises(gf.InputError, match="not a suite"):
        gf.suite_file(load(folder), path)


@pytest.mark.slow
def test_gpt2_gets_the_results_of_hu_et_al(gpt2, data):
    published = {"cleft": 40, "fgd_hierarchy": 15, "npz_ambig": 22, "number_prep": 15}
    results = gf.suite_file(gpt2, [data(f"syntaxgym/{name}.json") for name in published], bos=False)
    assert {own.suite: own.correct for own in results if not own.prediction} == published


def test_pairs_on_alternate_lines(folder, tmp_path):
    model, lines, output = load(folder), tmp_path / "in.txt", tmp_path / "out.csv"
    lines.write_text("the cat are\nthe cat is\n\nwe is\nwe are\n")
    gf.pairs_file(model, lines, output, alternating="bad-first")
    rows = pandas.read_csv(output)
    assert list(rows.good) == ["the cat is", "we are"]
    assert rows.bad_surprisal[1] == pytest.approx(gf.surprisal(model, "we is").total)
    with pytest.raises(gf.InputError, match="--alternating"):
        gf.pairs_file(model, lines)
    lines.write_text("a\nb\nc\n")
    with pytest.raises(gf.InputError, match="no partner"):
        gf.pairs_file(model, lines, alternating="good-first")


def test_a_formulas_numbers_are_bits_in_any_unit(folder, tmp_path):
    model = load(folder)
    bits = gf.surprisal(model, "cat", context="the").total
    path = tiny.write_suite(tmp_path / "own.json", [f"(2;%a%) > {0.9 * bits}"])
    assert gf.suite_file(model, path, unit="nats")[0].accuracy == 1
