import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassformer as gf

from .. import tiny
from ..conftest import command, log_softmax, needs_native

IDS = tiny.IDS[:7]


def test_the_logit_lens_normalizes_each_layer_afresh(model):
    lens, w = gf.lens.logit_lens(model, IDS), model.weights
    assert_array_equal(lens.logits(-1), model.logits(IDS))
    x = model.trace(IDS)["blocks.0.resid_post"]
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    expected = log_softmax((x * w["ln_final.w"] + w["ln_final.b"]) @ w["W_U"])
    assert_array_equal(lens.ids[1], expected.argmax(-1))
    assert_allclose(np.asarray(lens)[1], np.exp(expected.max(-1)), rtol=1e-4)
    followed = gf.lens.logit_lens(model, IDS, answers="a", pos=[-1, 2])
    assert_allclose(followed[1], np.exp(expected[[-1, 2], 64]), rtol=1e-4)
    assert followed.distribution(1, 0).probs[64] == pytest.approx(followed[1, 0], rel=1e-4)


@pytest.mark.parametrize("by", ["layer", "head", "neuron"])
@pytest.mark.parametrize("wrong", [None, " John"])
def test_attribution_sums_to_the_logit(gpt2, by, wrong):
    prompt = "When John and Mary went to the shops, John gave the bag to"
    result, logits = (
        gf.lens.attribute(gpt2, prompt, (" Mary", wrong) if wrong else " Mary", by=by),
        gpt2.logits(prompt)[-1],
    )
    expected = logits[5335] - (logits[1757] if wrong else 0)
    assert np.asarray(result).sum(dtype=np.float64) == pytest.approx(expected, abs=1e-3)
    if wrong:
        assert np.unravel_index(result.heads.argmax(), (12, 12)) == (9, 9)


def test_each_part_is_what_removing_it_directly_would_cost(model):
    result, trace = (
        gf.lens.attribute(model, IDS, 9, by="neuron", pos=3, centred=False),
        model.trace(IDS, ["*", "*.result"]),
    )
    parts, w = dict(zip(result.labels, result.values, strict=True)), model.weights
    writes = {
        "head 1.2": trace["blocks.1.attn.result"][3, 2],
        "neuron 0.7": trace["blocks.0.mlp.post"][3, 7] * w["blocks.0.mlp.W_out"][7],
        "attn 2 bias": w["blocks.2.attn.b_O"],
        "mlp 1 bias": w["blocks.1.mlp.b_out"],
    }
    frozen = gf.Replace("ln_final.scale", trace["ln_final.scale"])
    for label, write in writes.items():
        without = model.logits(IDS, edits=[gf.Add("blocks.2.resid_post", -write), frozen])[3, 9]
        assert parts[label] == pytest.approx(result.logit - without, abs=1e-4)


def test_nearest_tokens(gpt2):
    table = gpt2.weights["W_E"]
    king, man, woman = (
        table[gpt2.tokenizer.encode(word)[0]] for word in (" king", " man", " woman")
    )
    assert " queen" in [n.text for n in gf.lens.nearest(gpt2, king - man + woman, 2)]
    assert gf.lens.nearest(gpt2, " king")[0][1:] == (" king", pytest.approx(1))
    assert gf.lens.nearest(gpt2, king, by="dot")[0].similarity == pytest.approx(
        (table @ king).max()
    )
    with pytest.raises(gf.InputError, match="768 finite numbers"):
        gf.lens.nearest(gpt2, table[:2])


@pytest.mark.parametrize(
    ("kind", "heads"),
    [
        ("induction", {(5, 1), (5, 5), (6, 9), (7, 2), (7, 10)}),
        ("previous_token", {(4, 11)}),
        ("duplicate_token", {(0, 1), (0, 5), (3, 0)}),
    ],
)
def test_known_heads(gpt2, kind, heads):
    assert {cell[:2] for cell in gf.lens.head_scores(gpt2, kind).top(len(heads))} == heads


@pytest.mark.parametrize(
    ("name", "total", "shares"),
    [
        ("gpt2", 124_439_808, [31.6, 45.5, 22.8]),
        ("gpt2-medium", 354_823_168, [14.8, 56.8, 28.4]),
        ("gpt2-large", 774_030_080, [8.5, 61.0, 30.5]),
        ("gpt2-xl", 1_557_611_200, [5.3, 63.1, 31.6]),
        ("gpt3-175b", 174_604_259_328, [0.4, 66.4, 33.2]),
    ],
)
def test_parameter_counts(name, total, shares):
    count = gf.parameters(name)
    parts = ("embeddings", "feed_forward", "attention")
    assert (count.total, [round(100 * count.shares[p], 1) for p in parts]) == (total, shares)


@pytest.mark.parametrize("variant", ["base", "untied", "n_inner"])
def test_a_checkpoint_is_counted_without_its_weights(tmp_path, variant):
    (tiny.write(tmp_path, **tiny.VARIANTS[variant]) / "model.safetensors").unlink()
    tensors = tiny.weights(tiny.BASE | tiny.VARIANTS[variant]).values()
    assert gf.parameters(tmp_path).total == sum(tensor.size for tensor in tensors)


def test_the_params_command():
    result = command("params", "--n-layers", 96, "--d-model", 12288, "--context", 2048, "--json")
    assert json.loads(result.stdout)["total"] == 174_604_259_328
    assert "124,439,808" in command("params").stdout
    assert "174,604,259,328" in command("params", "--all").stdout
    assert "gpt3-175b" in command("params", "gpt3-176b").stderr


def results(model):
    text = "<b>$a$</b>"
    task = (model, "<b>a<", "<b>b<", ("a", "b"))
    return [
        gf.lens.attention(model, text, 0, 1),
        gf.lens.logit_lens(model, text),
        gf.lens.attribute(model, text, "<"),
        gf.lens.patch(*task, over="residual"),
        gf.lens.patch(*task, over="mlp"),
    ]


def test_results_display_themselves_and_text_stays_text(model):
    completion = model.generate("a", edits=[gf.Add("logits", 99 * np.eye(tiny.VOCAB)[27])])
    others = [model.next("a"), model.score("<b>"), model.trace("a"), completion, gf.parameters()]
    for result in [*results(model), *others]:
        page = ElementTree.fromstring(result._repr_html_())
        assert len(page.findall(".//b")) == 1  # the title
        assert len("".join(page.itertext())) > 15
        assert "object at" not in repr(result)


@pytest.mark.slow
def test_figures(folder, tmp_path):
    for result in results(gf.load(folder)):
        result.save(tmp_path / "figure.svg")
        assert ElementTree.parse(tmp_path / "figure.svg").getroot().tag.endswith("svg")
    result.save(tmp_path / "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(gf.InputError, match=r"\.svg, \.png"):
        result.save(tmp_path / "figure")


def test_figures_without_the_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(gf.GlassformerError, match=r"pip install .*plot"):
        gf.lens.attention(model, "a", 0, 0).plot()


def test_head_scores_fit_a_short_context(folder):
    model = gf.load(folder)
    expected = gf.lens.head_scores(model, length=(model.config.context - 1) // 2)
    assert gf.lens.head_scores(model).values.tolist() == expected.values.tolist()


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("alone in their groups", lambda m: gf.lens.means(m, ["a b", "a c", "a"], "*.attn.z")),
        ("needs heads", lambda m: gf.lens.path_patch(m, "ab", "ac", (5, 9), into="k")),
        ("two lists may be", lambda m: gf.lens.patch(m, ["a", "b"], ["c", "d"], ([5, 9], [6, 7]))),
    ],
)
def test_what_would_mislead_is_refused(folder, message, call):
    with pytest.raises(gf.InputError, match=message):
        call(gf.load(folder))


@needs_native
def test_why_refuses_int8(folder):
    with pytest.raises(gf.InputError, match="f32 or f16"):
        gf.lens.why(gf.load(folder, precision="int8"), "in a")
