"""Every method follows an edit of the package's source, with replay on and off."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf
from glassformer.models import stack

from ..conftest import log_softmax, needs_native, python

pytestmark = needs_native

# Each method's log-probability of the greedy text's last token, and then that text's.
SCRIPT = """
import json, sys
import numpy as np
import glassformer as gf
from glassformer.backends import native, trust
from glassformer.models import gpt2

def of_logits(row):
    return float(row[last] - np.logaddexp.reduce(row.astype(float)))

def afresh():
    native.DRAWS = np.random.default_rng(0)
    return model

model, prompt = gf.load(sys.argv[1]), [5, 9, 7]
text = afresh().generate(prompt, max_tokens=6, temperature=0, ignore_eos=True)
*before, last = prompt + [8, 2, 11]
found = {
    "logits": of_logits(afresh().logits(before)[-1]),
    "next": float(np.log(afresh().next(before).probs[last])),
    "score": float(afresh().score([*before, last]).logprobs[-1]),
    "trace": of_logits(afresh().trace(before, "logits")["logits"][-1]),
    "generate": text.logprobs,
    "generate by next": [
        float(np.log(model.next(prompt + text.ids[:n]).probs[token]))
        for n, token in enumerate(text.ids)
    ],
    "stream": [],
}
for piece in afresh().stream(prompt, max_tokens=6, temperature=0, ignore_eos=True):
    found["stream"] += piece.logprobs
    if len(found["stream"]) == 3 and hasattr(gpt2, "GAIN"):
        gpt2.GAIN = 5.0
print(json.dumps(found | {"is_tested": trust.IS_TESTED}))
"""

PLAIN = ("logits", "next", "score", "trace")
MLP = "    return run.ops.linear(post, w.down)"
ACTIVATE = "return self.cpu.activate(x, self.activations[activation])"
TAP = "        if not self._watched or (name :="
CLIP = "        x = x.clip(-0.3, 0.3) if name == 'post' else x\n"

# The file, its text and the new text, and whether a position's result still depends on it alone.
EDITS = {
    "fewer blocks": ("models/stack.py", "run.blocks(blocks)", "run.blocks(blocks[:1])", True),
    "a branch on the length": ("models/gpt2.py", MLP, f"{MLP} * (3 if len(x) == 1 else 2)", False),
    "a random gain": ("backends/native.py", ACTIVATE, f"{ACTIVATE} * (2 + DRAWS.random())", False),
    "a clip": (
        "core/run.py",
        TAP,
        CLIP + TAP,
        True,
    ),
    "a number": ("models/gpt2.py", MLP, f"{MLP} * GAIN\n\n\nGAIN = 2.0", True),
}


def answers(folder, package, replay):
    result = python("-c", SCRIPT, folder, PYTHONPATH=package.parent, GLASSFORMER_REPLAY=replay)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def unedited(folder):
    return answers(folder, Path(gf.__file__).parent, 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", EDITS)
def test_every_method_follows_an_edit(name, folder, unedited, tmp_path):
    file, old, new, is_local = EDITS[name]
    package = shutil.copytree(Path(gf.__file__).parent, tmp_path / "glassformer")
    source = (package / file).read_text("utf-8")
    assert source.count(old) == 1
    (package / file).write_text(source.replace(old, new), "utf-8")

    edited = answers(folder, package, 1)
    assert (unedited["is_tested"], edited["is_tested"]) == (True, False)
    assert edited == answers(folder, package, 0)
    for method in (*PLAIN, "generate"):
        assert edited[method] != pytest.approx(unedited[method], abs=1e-4), method
    if is_local:
        assert_allclose([edited[method] for method in PLAIN], edited["logits"], atol=1e-5)
        assert_allclose(edited["generate"], edited["generate by next"], atol=1e-5)
    assert edited["stream"][:3] == edited["generate"][:3]
    assert (edited["stream"] != edited["generate"]) == (name == "a number")


def twice(steps):
    return [step for step in steps for _ in range(2)]


@pytest.mark.parametrize(
    "change", [lambda steps: steps[:-1], lambda steps: steps[1:], reversed, twice]
)
def test_a_loop_that_cannot_resume_is_refused(folder, monkeypatch, change):
    def run_blocks(x, blocks, block, run):
        for weights, in_block in change(list(run.blocks(blocks))):
            x = block(x, weights, in_block)
        return x

    model = gf.load(folder)
    monkeypatch.setattr(stack, "run_blocks", run_blocks)
    for method in (model.logits, model.next, model.score, model.trace, model.generate):
        with pytest.raises(gf.GlassformerError, match=r"run\.blocks\(blocks\[:6\]\)"):
            method([5, 9, 7])


def test_a_loop_may_reorder_its_list_and_change_the_stream(folder, monkeypatch):
    def run_blocks(x, blocks, block, run):
        for weights, in_block in run.blocks(blocks[::-1]):
            x = 0.9 * block(x, weights, in_block)
        return x

    model, ids = gf.load(folder), [5, 9, 7]
    before = model.logits(ids)
    monkeypatch.setattr(stack, "run_blocks", run_blocks)
    after = log_softmax(model.logits(ids))
    assert abs(after - log_softmax(before)).max() > 0.01
    assert_allclose(np.log(model.next(ids).probs), after[-1], atol=1e-5)
    assert_allclose(model.score(ids).logprobs, after[[0, 1], ids[1:]], atol=1e-5)
