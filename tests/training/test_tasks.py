"""The tasks teach what they are meant to."""

import csv
import json

import numpy as np
import pytest

import glassformer as gf
from glassformer.training.tasks import TASKS

from ..conftest import command


def examples(task, count, seed=99, is_held_out=True):
    random, length = np.random.default_rng(seed), TASKS[task].settings["context"] + 1
    return [TASKS[task].example(random, length, is_held_out) for _ in range(count)]


def copying_accuracy(model, edits=()):
    hits = []
    for tokens, is_knowable in examples("copy", 100):
        ids = model.tokenizer.encode("".join(tokens))
        hits += list((model.logits(ids[:-1], edits=edits).argmax(-1) == ids[1:])[is_knowable[1:]])
    return np.mean(hits)


@pytest.mark.slow
def test_copying_grows_an_induction_head(tmp_path):
    result = command("train", "--task", "copy", "--out", tmp_path, "--device", "cpu", timeout=600)
    assert result.returncode == 0, result.stderr
    *_, last = csv.DictReader((tmp_path / "loss.csv").read_text().splitlines())
    model = gf.load(tmp_path)
    assert min(float(last["held_out_accuracy"]), copying_accuracy(model)) >= 0.98
    assert gf.lens.head_scores(model).values[1].max() > 0.6
    head = int(gf.lens.head_scores(model, "previous_token").values[0].argmax())
    assert copying_accuracy(model, [gf.Zero("blocks.0.attn.z", head=head)]) < 0.5


@pytest.mark.slow
def test_sorting(tmp_path):
    assert gf.train([], tmp_path, task="sort", device="cpu").accuracy >= 0.99
    completion = gf.load(tmp_path).generate("381905=", temperature=0)
    assert (completion.text, completion.finish_cause) == ("013589", "end_of_text")
    with pytest.warns(gf.GlassformerWarning, match="no token for ' '"):
        gf.load(tmp_path).next("4 7")
    tokens = gf.surprisal(gf.load(tmp_path), "472916=124679").tokens
    assert sum(token.surprisal for token in tokens[6:]) < 0.5  # a start token would cost 50 bits


@pytest.mark.slow
def test_a_model_that_sees_its_answers_gets_no_credit_for_them():
    trainer = gf.Trainer(task="sort", without="mask", steps=200)
    assert min(trainer.step() for _ in range(200)) < 0.1
    assert trainer.evaluate().accuracy < 0.5


def test_a_folder_of_version_2_is_scored_with_no_start_token(tmp_path):
    gf.train([], tmp_path, task="sort", steps=0, device="cpu")
    config = json.loads((tmp_path / "config.json").read_text())
    del config["trained_with_start_token"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = gf.load(tmp_path)
    default, without = (gf.surprisal(model, "472", **own).tokens for own in ({}, {"bos": False}))
    assert [token.surprisal for token in default[1:]] == [token.surprisal for token in without[1:]]
    (tmp_path / "training.json").write_text("damaged")
    assert gf.load(tmp_path).config == model.config


def test_a_snapshot_of_version_2_is_scored_as_its_run_is(tmp_path):
    gf.train([], tmp_path, task="sort", steps=2, keep_every=1, device="cpu")
    path = tmp_path / "step-1/config.json"
    config = json.loads(path.read_text())
    del config["trained_with_start_token"]
    path.write_text(json.dumps(config))
    model = gf.load(path.parent)
    default, without = (gf.surprisal(model, "472", **own).tokens for own in ({}, {"bos": False}))
    assert [token.surprisal for token in default[1:]] == [token.surprisal for token in without[1:]]


def test_no_held_out_list_is_trained_on():
    tested, trained = (
        {"".join(x.tokens) for x in examples("sort", 5000, 0, own)} for own in (True, False)
    )
    assert not tested & trained


def test_only_what_can_be_copied_is_counted():
    for tokens, is_knowable in examples("copy", 50):
        text = "".join(tokens)
        assert all(text[i - 1 : i + 1] in text[: i - 1] for i in np.flatnonzero(is_knowable))


def test_a_tasks_settings_can_be_changed():
    assert gf.Trainer(task="copy", without="positions").recipe.without == ("positions", "mlp")
    assert gf.Trainer(task="copy", without="nothing", untied=False).recipe.without == ()
    assert gf.Trainer(task="sort", context=9).sample()[4] == "="
    for options, message in [
        ({"context": 8}, "odd"),
        ({"held_out": 0.2}, "its own texts"),
        ({"without": "x"}, "positions"),
    ]:
        with pytest.raises(gf.InputError, match=message):
            gf.Trainer(task="sort", **options)
