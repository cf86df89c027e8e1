"""Explanations, each against plain edited runs."""

import json
import pickle
from statistics import median
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf

from ...conftest import command, load, log_softmax, needs_native
from ...sae_reference import FOLDER

PROMPT, OTHER = "a <b> cd", "a <x> ce"


def logprob(model, token, edits=()):
    return log_softmax(model.logits(PROMPT, edits=edits)[-1])[token]


@pytest.mark.slow
def test_each_effect_is_a_plain_edited_run(any_model):
    background = [gf.Scale("blocks.0.mlp_out", 0.5)]
    why = pickle.loads(
        pickle.dumps(gf.lens.why(any_model, PROMPT, baseline="mean", edits=background))
    )
    best = any_model.next(PROMPT, edits=background).top(1)[0]
    assert (why.answer, why.probability) == (best.text, pytest.approx(best.prob, abs=1e-5))
    tolerance = 0 if any_model.backend == "native" else 1e-4
    for part in [*why.neurons(14), *why.heads(7), *why.opposing]:
        without = logprob(any_model, best.id, [*background, part.edit])
        assert part.effect == pytest.approx(why.metric - without, abs=tolerance + 1e-12)
    together = [*background, *(part.edit for part in why.neurons())]
    assert np.log(why.without_neurons) == pytest.approx(
        logprob(any_model, best.id, together), abs=1e-4
    )


def test_estimates_links_and_what_a_part_reads_and_promotes(model):
    why = gf.lens.why(model, PROMPT, (5, 9), baseline="zero")
    found = gf.lens.gradients(model, PROMPT, (5, 9))
    trace, taps = found.trace, [f"blocks.{n}.mlp.post" for n in range(3)]
    products = np.array([found[tap] * trace[tap] for tap in taps])[:, 1:]
    assert_allclose(
        [p.estimate for p in why.neurons()], np.sort(products, None)[:-11:-1], atol=1e-4
    )
    assert all(part.estimate < 0 for part in why.opposing)

    source, target, estimate = why.links[0]
    tap, place = target.edit.tap, (target.pos, target.index)
    change = trace[tap] - model.trace(PROMPT, tap, edits=[source.edit])[tap]
    assert estimate == pytest.approx((change * found[tap])[place].sum(), abs=1e-4)

    part = next(part for part in why.neurons(99) if part.layer == 1)
    weights, block = model.weights, "blocks.1"
    bias = weights[f"{block}.ln2.b"] @ weights[f"{block}.mlp.W_in"] + weights[f"{block}.mlp.b_in"]
    pre = trace[f"{block}.mlp.pre"][part.pos, part.index]
    assert sum(value for _, value in part.reads) + bias[part.index] == pytest.approx(pre, abs=1e-4)

    last = len(trace.ids) - 1
    part = next(part for part in why.neurons(99) if (part.layer, part.pos) == (1, last))
    write = trace[taps[1]][last, part.index] * weights[f"{block}.mlp.W_out"][part.index]
    without = model.logits(PROMPT, edits=[gf.Add("blocks.2.resid_post", -write, pos=last)])[-1]
    raised = (trace.logits[-1] - without)[: model.tokenizer.vocab_size]
    assert part.direct == pytest.approx(raised[5] - raised[9], abs=1e-4)
    assert part.promotes[0].id == raised.argmax()
    assert part.promotes[0].logit == pytest.approx(raised.max() - raised.mean(), abs=1e-4)


@pytest.mark.parametrize("name", ["standard", "heads", "h.1.mlp"])
def test_features_are_parts_too(folder, name):
    model = load(folder).with_sae(gf.load_sae(FOLDER / name), check_fit=False)
    why = gf.lens.why(model, PROMPT, 5, baseline="mean")
    part = why.features(1)[0]
    assert part in why.parts
    assert part.effect == pytest.approx(why.metric - logprob(model, 5, [part.edit]), abs=1e-4)


FACTS = [
    "The capital of Japan is the city of",
    "She poured the milk into a",
    "The doctors who treated the patient",
    "Monday, Tuesday, Wednesday,",
    "Romeo and Juliet was written by William",
    "The opposite of hot is",
    "He put on his shoes and tied the",
    "Two plus two equals",
    "The iPhone is made by",
    "In Spain, most people speak",
]


@needs_native
@pytest.mark.slow
def test_ten_neurons_carry_most_of_a_prediction(gpt2):
    whys = [gf.lens.why(gpt2, text, baseline="mean", bos=True) for text in FACTS]
    left = median(why.without_neurons / why.probability for why in whys)
    print(f"the median share that is left: {left:.3f}")
    assert left <= 0.2


def test_the_command(folder, tmp_path):
    result = command(
        "why", "a <b> \x1b[31m", "-m", folder, "--baseline=mean", "-o", tmp_path / "why.svg"
    )
    assert ("measured" in result.stdout, "\x1b" in result.stdout) == (True, False)
    assert "<" in "".join(ElementTree.parse(tmp_path / "why.svg").getroot().itertext())
    printed = json.loads(command("why", PROMPT, "--answer", "e", "-m", folder, "--json").stdout)
    part = printed["parts"][0]
    without = load(folder).next(PROMPT, edits=[gf.Edit.from_json(part["edit"])])
    assert part["probability"] == pytest.approx(
        without.probs[load(folder).tokenizer.encode("e")[0]]
    )


def test_what_a_neuron_reads_follows_the_edits(model):
    added = np.arange(model.config.d_model) % 3
    edits = [gf.Replace("blocks.1.resid_pre", added, pos=-1)]
    neurons = gf.lens.why(model, PROMPT, 5, baseline="mean", edits=edits).neurons(99)
    last = len(model.tokenizer.encode(PROMPT)) - 1
    part = next(part for part in neurons if (part.layer, part.pos) == (1, last))
    assert {label for label, _ in part.reads} == {"attn 1", "edits"}


def test_mistakes_are_named(gpt2):
    with pytest.raises(gf.InputError, match="cut them all off"):
        gf.lens.why(gpt2, "Hi there", baseline="mean", edits=[gf.Zero("ln_final.out")])
    with pytest.raises(gf.InputError, match="gradient of KL is zero"):
        gf.lens.gradients(gpt2, "Hi there", "kl")
    with pytest.raises(gf.InputError, match="lacks its space"):
        gf.lens.why(gpt2, "The capital of France is", "Paris")
    why = gf.lens.why(gpt2, "The capital of France is", 40313, baseline="mean", parts=4)
    assert why.answer == "Paris"
    assert "Parts at the first token, The, are left out" in repr(why)


def test_sweeps_take_the_start_token_from_load(folder):
    plain, started = gf.load(folder), gf.load(folder, bos=True)
    for sweep in (gf.lens.patch, gf.lens.path_patch, gf.lens.attribution_patch):
        arguments = ("abc", "xbc", (5, 9))
        assert sweep(started, *arguments).clean == sweep(plain, *arguments, bos=True).clean
        assert sweep(started, *arguments).clean != sweep(plain, *arguments).clean
        assert sweep(plain, *arguments).clean == sweep(plain, *arguments, bos=False).clean


def test_a_stable_log_softmax_can_be_written_without_torch(folder):
    def logprob(logits):
        shifted = logits[-1] - logits[-1].max()
        return shifted[5] - np.log(np.exp(shifted).sum())

    model = gf.load(folder)
    best = model.next(PROMPT).top(1)[0].id
    for ours, theirs in [(logprob, 5), (lambda x: x[-1].max(), lambda x: x[-1, best])]:
        a, b = (gf.lens.gradients(model, PROMPT, metric, "embed") for metric in (ours, theirs))
        assert_allclose(a["embed"], b["embed"], atol=1e-5)
