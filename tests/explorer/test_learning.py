"""The Learn page's runs, through the routes."""

import base64
import io
import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf
from glassformer.explorer.learning.run import Run, RunRecipe
from glassformer.explorer.learning.runs import Runs
from glassformer.explorer.models import ModelList
from glassformer.explorer.routes import route
from glassformer.explorer.scheduler import Priority

from ..conftest import load, needs_native

pytestmark = needs_native
SORTING = {"model": "run", "run": "sort.1.", "prompt": "381905=", "page": "learn"}


@pytest.fixture(scope="module")
def models(folder):
    return ModelList.of([load(folder)])


@pytest.fixture(scope="module")
def trainer():
    trainer = gf.Trainer(task="sort", seed=1)
    for _ in range(50):
        trainer.step()
    return trainer


def ask(models, name="view", **body):
    """Until the reply is whole."""
    while True:
        answer = json.loads(route(models, name, json.dumps(SORTING | body))[1]()[1])
        if not answer.get("stop", {}).get("data", {}).get("is_partial"):
            return answer


def test_a_run_is_the_librarys_and_so_is_its_script(models, trainer, capsys):
    reply = ask(models, step=50)
    data, expected = reply["stop"]["data"], trainer.evaluate()
    assert (data["loss"], data["accuracy"]) == pytest.approx(expected)
    assert (data["sample"], data["kept"]) == (trainer.sample().replace(" ", ""), [0, 25, 50])
    best = trainer.to_model().next("381905=").top(1)[0]
    assert reply["prediction"]["candidates"][0]["prob"] == pytest.approx(best.prob)
    exec(reply["python"], {})
    assert f"{best.prob:.2%} {best.text!r}" in capsys.readouterr().out


def test_an_earlier_step_opens_on_every_page_and_an_edit_changes_the_accuracy(models):
    ask(models, step=50)
    for page in ("map", "stop", "why", "compare"):
        assert ask(models, step=30, page=page)["model"]["name"] == "sort, step 25"
    change = {"kind": "block", "layer": 0, "factor": 0}
    data = ask(models, step=50, changes=[change])["stop"]["data"]
    assert data["edited"]["loss"] > data["loss"]


def test_stop_1_knows_a_model_of_characters(models):
    assert "never sees letters" not in ask(models, page="stop")["stop"]["sentences"][0]


def test_one_step_is_gradient_descent(models):
    step = ask(models)["stop"]["data"]["one_step"]
    model = gf.Trainer(task="sort", seed=1).to_model()
    assert step["loss"] == pytest.approx(-np.log(model.next("381905=").probs[0]), abs=1e-5)
    slope = (step["loss_after_one"] - step["loss"]) / (step["moved"] - step["weight"])
    assert slope == pytest.approx(step["gradient"], rel=0.1)
    assert step["loss_after_all"] < step["loss_after_one"] < step["loss"]


def test_the_download_is_a_model_folder(models, trainer, tmp_path):
    ask(models, step=50)
    archive = ask(models, "folder", step=50)
    zipfile.ZipFile(io.BytesIO(base64.b64decode(archive["data"]))).extractall(tmp_path)
    loaded = gf.load(tmp_path / "sort-step-50")
    assert_allclose(loaded.logits("381905="), trainer.to_model().logits("381905="), atol=1e-6)


def test_a_kept_run_goes_on_with_the_same_bits_and_a_damaged_one_starts_again(trainer, tmp_path):
    recipe = RunRecipe.named("sort.1.", None)
    Run(recipe, tmp_path).advance(25)
    resumed = Run(recipe, tmp_path)
    assert len(resumed.losses) == 25
    resumed.advance(50)
    assert resumed.losses == trainer.losses
    (tmp_path / "25.npz").write_bytes(b"damaged")
    assert Run(recipe, tmp_path).losses == []


def test_two_runs_share_a_chart_and_training_waits_for_every_other_request(models):
    body = json.dumps(SORTING | {"against": "sort.1.positions@25"})
    assert route(models, "view", body)[0] == Priority.TRAINING == max(Priority)
    curves = ask(models, against="sort.1.positions@25")["stop"]["data"]["curves"]
    assert (curves[1]["name"], len(curves[1]["accuracy"])) == ("sort, seed 1, no positions", 2)
    assert route(models, "view", body)[0] == Priority.LENS


def test_runs_are_bounded(models, tmp_path):
    runs = Runs(2, tmp_path)
    first = runs.named("sort.0.", None)
    for seed in (1, 2):
        runs.named(f"sort.{seed}.", None)
    assert len(list(tmp_path.iterdir())) == 2
    assert runs.named("sort.0.", None) is not first
    for body, message in [
        ({"run": "text.0.", "text": "short"}, "300 to 100,000"),
        ({"run": "text.0.", "text": "".join(map(chr, range(0x4E00, 0x5000)))}, "256 different"),
        ({"run": "sort.0.sugar"}, "sugar"),
        ({"run": "../sort.0."}, "'run' cannot be used"),
    ]:
        assert message in ask(models, **body)["error"]


def test_a_text_of_ones_own(models):
    reply = ask(models, run="text.0.", text="The cat sat. " * 40, prompt="", step=25)
    data = reply["stop"]["data"]
    assert reply["model"]["prompt"] == "The cat sat. The cat"
    assert data["accuracy"] is None
    assert data["loss"] < data["curves"][0]["held_out"][0][1]


@pytest.mark.parametrize(
    ("stop", "name"),
    [
        (4, "positions"),
        (6, "norm"),
        (8, "activation"),
        (11, "scaling"),
        (12, "mask"),
        (14, "residual"),
    ],
)
def test_a_stop_switches_off_its_ingredient(models, stop, name, capsys):
    reply = ask(models, model=None, prompt="abc", page="stop", stop=stop, without=True)
    model, shown = models.open().model, reply["stop"]["data"]["without"]
    for when, edits in (("before", []), ("after", [gf.Without(name)])):
        expected = [candidate.prob for candidate in model.next("abc", edits=edits).top(5)]
        assert [bar["prob"] for bar in shown[when]["top"]] == pytest.approx(expected, abs=1e-6)
    exec(reply["python"], {"model": model})
    assert repr(model.next("abc", edits=[gf.Without(name)]).top(5)) in capsys.readouterr().out
