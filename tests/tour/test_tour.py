import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf
from glassformer.tour import STOPS, Lesson, prediction
from glassformer.tour.arithmetic import WORKINGS
from glassformer.tour.jsonable import jsonable
from glassformer.tour.lesson import capped

from .. import tiny
from ..conftest import command, load

EDITS = [gf.Scale("blocks.1.resid_pre", 2), gf.Zero("blocks.0.attn.z", head=1)]


@pytest.fixture(autouse=True)
def _no_download(monkeypatch):
    monkeypatch.setattr(prediction, "_fetch_gpt35_tokenizer", list)


def visit(lesson, name, **focus):
    return next(entry for entry in STOPS if entry.name == name).visit(lesson, lesson.focus(**focus))


def test_a_lesson_has_the_numbers_of_a_trace(model):
    lesson, trace = (
        Lesson(model, tiny.IDS[:9], EDITS),
        model.trace(tiny.IDS[:9], list(model.taps), edits=EDITS),
    )
    for layer in range(3):
        for name, value in lesson.block(layer).items():
            assert_allclose(value, trace[f"blocks.{layer}.{name}"], atol=1e-5)
    assert_allclose(lesson.logits(4), trace.logits[4], atol=1e-4)


@pytest.mark.parametrize(("length", "position"), [(1, 0), (2, 0), (9, 4), (80, 0), (80, 79)])
def test_every_stop_at_every_length(any_model, length, position):
    lesson = Lesson(any_model, tiny.IDS[:length], EDITS)
    for entry in STOPS:
        stop = jsonable(entry.visit(lesson, lesson.focus(position=position)))
        assert all(sentence.endswith((".", ")")) for sentence in stop["sentences"])
        assert "nan" not in " ".join(stop["sentences"]).split()
        json.dumps(stop, allow_nan=False)


def test_the_stops_add_up(any_model):
    model, lesson = any_model, Lesson(any_model, tiny.IDS[:9])
    for work in WORKINGS.values():
        assert work(lesson, lesson.focus(head=2), 5).agrees
    linear = visit(lesson, "linear").data
    assert linear["products"].sum() + (linear["bias"] or 0) == pytest.approx(
        linear["result"], abs=1e-5
    )
    weights = visit(lesson, "weights", head=2).data
    for row in weights["rows"]:
        score = weights["length"] * row["length"] * row["cosine"] / weights["divisor"]
        score -= weights["slope"] * (8 - row["key"])
        assert capped(score, weights["cap"]) == pytest.approx(row["score"], abs=1e-5)
    output = visit(lesson, "output", position=3).data
    logit = capped(output["final"] @ output["rows"][0]["vector"], lesson.architecture.logit_cap)
    assert logit == pytest.approx(output["rows"][0]["logit"], abs=1e-4)
    drawn = [step["label"] for step in visit(lesson, "iteration", seed=5).data["steps"]]
    expected = model.generate(lesson.ids, max_tokens=4, seed=5, ignore_eos=True).ids
    assert drawn == [lesson.label(token) for token in expected]
    assert_allclose(
        lesson.survey.thumbnails[1], model.trace(lesson.ids)["blocks.1.attn.pattern"], atol=1e-6
    )
    assert_allclose(np.sum(Lesson(model, tiny.IDS).survey.thumbnails, -1), 1, atol=1e-5)


def test_the_band_is_drawn_and_explained(tmp_path):
    lesson = Lesson(gf.load(tiny.write(tmp_path, model_type="gpt_neo", window_size=30)), tiny.IDS)
    stop = visit(lesson, "causality", layer=1)
    seen = [p for p, w in zip(stop.data["positions"], stop.data["weights"][-1], strict=True) if w]
    assert min(seen) == 50
    assert {0, 49} < set(stop.data["positions"])
    assert "nothing before position 50" in stop.sentences[-1]
    assert "Block 1 is one" in visit(lesson, "causality", layer=0).sentences[-1]
    assert min(row["key"] for row in visit(lesson, "weights", layer=1).data["rows"]) >= 50


def test_explain():
    out = command("explain", "Canadians are friendly and", "--layer", 5, "--head", 1).stdout
    for number, entry in enumerate(STOPS, 1):
        assert f"{number}. {entry.title}" in out
    for fact in ("6090", "5.62%", "124,439,808", "block 5", "5.1"):
        assert fact in out


def test_explain_shows_gpt35s_tokens_too(data):
    arguments = ("explain", "Canadians are friendly and", "--stop", 1)
    assert "6854" in command(*arguments, TIKTOKEN_CACHE_DIR=data("tiktoken")).stdout


@pytest.mark.slow
def test_explain_on_each_family(family_folder):
    out = " ".join(
        command("explain", "in the hall", "-m", family_folder, "--head", 2).stdout.split()
    )
    config = gf.load(family_folder).config
    assert (
        ("RMS norm" in out)
        == ("partner" in out)
        == ("share their keys" in out)
        == config.family.startswith(("llama", "mistral", "qwen", "gemma"))
    )
    assert ("shown turned" in out) == bool(config.d_rotary)
    assert ("second table" in out) == (config.family in ("gpt2", "gpt_neo", "opt"))
    assert ("table of sinusoids" in out) == (config.family == "xglm")
    assert ("(ALiBi)" in out) == (config.family == "bloom")
    has_band = config.family in ("gpt_neo", "mistral", "gemma2", "gemma3_text")
    assert ("a band of the latest 5" in out) == has_band
    assert ("norm again" in out) == config.family.startswith("gemma")
    assert ("by √32" in out) == config.family.startswith(("gemma", "xglm"))
    assert ("a norm of its own" in out) == (config.family in ("qwen3", "gemma3_text"))
    assert ("no score passes ±3" in out) == ("within ±6" in out) == (config.family == "gemma2")
    assert ("two steps side by side" in out) == (config.family == "gpt_neox")


def test_explain_says_what_is_valid(folder):
    result = command("explain", "abc", "-m", folder, "--position", 3)
    assert (result.returncode, result.stdout) == (1, "")
    assert "position must be a whole number from -3 to 2" in result.stderr


def test_the_hull_keeps_to_a_blocks_window(tmp_path):
    model = gf.load(tiny.write(tmp_path, model_type="gpt_neo"))
    stop = visit(Lesson(model, tiny.IDS[:40]), "hull", layer=1)
    weights = model.trace(tiny.IDS[:40])["blocks.1.attn.pattern"][0, -1]
    assert stop.data["first"] == np.flatnonzero(weights)[0] > 0
    assert f"only the latest {np.count_nonzero(weights)} positions" in stop.sentences[0]


@pytest.mark.slow
def test_sentences_follow_the_models_own_numbers():
    def said(name, stop, **focus):
        model = load(name)
        lesson = Lesson(model, model.tokenizer.encode("The keys to the cabinet are on the table"))
        return " ".join(visit(lesson, stop, **focus).sentences)

    assert "at position 0" in said("gpt2", "heads")
    assert "only 50,277 tokens" in said("EleutherAI/pythia-70m", "function")
    assert "pad the table" not in said("gpt2", "function")
    assert "not silent" in said("HuggingFaceTB/SmolLM2-135M-Instruct", "mlp", layer=5)
