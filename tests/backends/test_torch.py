"""The torch backend on each device, and gradients. Tests of `model` elsewhere run on it too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf
from glassformer.backends import open_backend
from glassformer.core.cache import KVCache
from glassformer.core.ops import AttentionRule
from glassformer.core.run import Run, Segment
from glassformer.core.weights import Embedding, Linear, Norm, Unembedding
from glassformer.models.layers import attend_to

from .. import reference, tiny
from ..conftest import load, log_softmax
from ..tiny import Tensor, noise

pytestmark = pytest.mark.torch

NUMPY, IDS = open_backend("numpy"), tiny.IDS[:7]
CORRUPT = [*IDS[:3], 1, *IDS[4:]]


@pytest.mark.parametrize("width", [2, 7, 65, 576])
def test_ops(device, width):
    ops, x = open_backend("torch", device=device), noise("x", 5, width, spread=3)
    table, vector = Tensor(noise("t", 9, width)), Tensor(noise("v", width))
    weighted = {
        "linear": Linear(Tensor(noise("w", width, 9)), Tensor(noise("b", 9))),
        "unembed": Unembedding(table),
        "layer_norm": Norm(vector, vector, 1e-5),
        "rms_norm": Norm(vector, None, 1e-5),
    }
    calls = [(name, x, w) for name, w in weighted.items()] + [
        ("embed", np.array([8, 0, 0]), Embedding(table))
    ]
    calls += [("softmax", x), ("mean", x), ("log_sum_exp", x), ("root_mean_square", x, 0.1)]
    calls += [("soft_cap", x, 2.0), ("causal_mask", x[None, :2], 0.0, 1)]
    calls += [("activate", x, name) for name in ("gelu", "gelu_tanh", "relu", "silu")]
    calls += [("matmul", x[None], x.T[None]), ("causal_mask", x[None, :2], -np.inf)]
    calls += [("rotate", noise("q", 5, 3, width), noise("r", 5, width // 4 * 2 or 2))]

    def result(ops, name, *arguments):
        given = [
            ops.array(a) if getattr(a, "dtype", None) == np.float32 else ops.prepare(a)
            for a in arguments
        ]
        return ops.numpy(getattr(ops, name)(*given))

    for call in calls:
        assert_allclose(
            result(ops, *call),
            result(NUMPY, *call),
            atol=2e-4,
            rtol=2e-5,
            err_msg=call[0],
            strict=True,
        )


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize(("window", "cap"), [(None, None), (3, None), (4, 0.5)])
def test_fused_attention(device, groups, window, cap):
    rule = AttentionRule(0.2, window, cap)

    def run(ops, passes):
        caches, positions, outputs = [KVCache(40), KVCache(40)], [0, 0], []
        for counts in passes:
            segments = list(map(Segment, [[0] * n for n in counts], positions, caches))
            q, k, v = map(ops.array, noise(str(counts), 3, sum(counts), 6, 12))
            block = Run(ops, segments, {}).in_block(0)
            spans = block.append_cache(k[:, :groups], v[:, :groups])
            outputs.append(ops.numpy(attend_to(q, spans, rule, block)))
            positions = [p + n for p, n in zip(positions, counts, strict=True)]
        return np.concatenate(outputs)

    for passes in ([[5, 5], [1, 1], [3, 9]], [[1, 13], [4, 4]]):
        assert_allclose(
            run(open_backend("torch", device=device), passes), run(NUMPY, passes), atol=2e-5
        )


def test_every_family_on_every_device(family_folder, device):
    ours, plain = gf.load(family_folder, backend="torch", device=device), load(family_folder)
    edits = [
        gf.Add("blocks.1.attn.scores", noise("s", 7, 7), head=1),
        gf.Zero("*.mlp.post", neuron=3),
    ]
    assert_allclose(ours.logits(IDS, edits=edits), plain.logits(IDS, edits=edits), atol=2e-4)
    options = {"max_tokens": 9, "temperature": 0}
    texts = (
        [c.ids for c in model.generate_many([IDS, "in"], **options)] for model in (ours, plain)
    )
    assert next(texts) == next(texts)
    assert gf.surprisal(ours, "in the").total == pytest.approx(
        gf.surprisal(plain, "in the").total, abs=1e-3
    )
    assert np.isfinite(gf.lens.saliency(ours, IDS, 5).values).all()


def test_bf16_stays_near(gpt2, device):
    ids, model = reference.LONG_IDS[:100], gf.load(precision="bf16", device=device)
    exact, rounded = log_softmax(gpt2.logits(ids)), log_softmax(model.logits(ids))
    divergence = (np.exp(exact) * (exact - rounded)).sum(-1).mean()
    print(f"bf16 on {device}: mean KL {divergence:.5f}")
    assert 0 < divergence < 5e-3


def test_an_unusable_device(folder):
    with pytest.raises(gf.InputError, match="'cuda:99' cannot be used"):
        gf.load(folder, device="cuda:99")


def test_the_gradient_at_every_tap_is_the_slope_of_an_edit(family_folder, tmp_path):
    if family_folder.name.startswith("opt"):  # a nudge would cross ReLU's kink
        family_folder = tiny.write(tmp_path, model_type="opt", activation_function="gelu")
    model = gf.load(family_folder, backend="torch")
    found = gf.lens.gradients(model, IDS, (5, 9), list(model.taps))
    assert list(found) == list(model.taps)

    def metric(*edits):
        logits = model.logits(IDS, edits=edits)[-1]
        return logits[5] - logits[9]

    assert found.metric == pytest.approx(metric(), abs=1e-5)
    for name, slopes in found.items():
        nudge = noise(name, *slopes.shape, spread=2e-3)
        change = (metric(gf.Add(name, nudge)) - metric(gf.Add(name, -nudge))) / 2
        assert (slopes * nudge).sum() == pytest.approx(change, rel=0.02, abs=5e-6), name


def test_a_metric_may_be_an_answer_or_a_function(folder):
    model = gf.load(folder, backend="torch")
    answer, function = (
        gf.lens.gradients(model, IDS, m, "embed") for m in (5, lambda x: x[-1].log_softmax(-1)[5])
    )
    assert_allclose(answer["embed"], function["embed"], atol=1e-5)
    assert_allclose(
        gf.lens.saliency(model, IDS, 5, method="gradient_times_input").values,
        (answer["embed"] * answer.trace["embed"]).sum(-1),
    )
    with pytest.raises(gf.InputError, match="one number"):
        gf.lens.gradients(model, IDS, lambda logits: logits[-1])


def test_attribution_patching_is_the_slope_of_a_patch(folder):
    model = gf.load(folder, backend="torch")
    for over, shape in (("heads", (3, 3)), ("mlp", (3,)), ("residual", (3, 7))):
        same = gf.lens.attribution_patch(model, IDS, IDS, (5, 9), over)
        assert_allclose(same.values, np.full(shape, same.clean), atol=1e-5, strict=False)
    estimate, tap = gf.lens.attribution_patch(model, IDS, CORRUPT, (5, 9)), "blocks.1.attn.z"
    nudge = 0.01 * (model.trace(IDS)[tap] - model.trace(CORRUPT)[tap])
    logits = model.logits(CORRUPT, edits=[gf.Add(tap, nudge, head=2)])[-1]
    assert estimate[1, 2] - estimate.corrupt == pytest.approx(
        100 * (logits[5] - logits[9] - estimate.corrupt), rel=0.05
    )


def test_attribution_patching_finds_the_indirect_object_heads(gpt2):
    clean, corrupt = (
        f"When John and Mary went to the shops, {name} gave the bag to" for name in ("John", "Mary")
    )
    arguments = (clean, corrupt, (" Mary", " John"))
    estimate = gf.lens.attribution_patch(gf.load(backend="torch"), *arguments, bos=True)
    exact = gf.lens.patch(gpt2, *arguments, bos=True)
    correlation = np.corrcoef(estimate.values.ravel(), exact.values.ravel())[0, 1]
    print(f"correlation {correlation:.3f}")
    assert correlation > 0.85


@pytest.mark.oracle
def test_live_weight_gradients_are_transformers(family_folder):
    import torch

    ours, theirs = gf.Trainable(family_folder), reference.load(family_folder).requires_grad_(True)
    batch = torch.tensor([tiny.IDS[:20], tiny.IDS[20:40]])
    theirs(batch, labels=batch).loss.backward()
    logits = torch.stack(ours.logits(batch.tolist()))
    torch.nn.functional.cross_entropy(
        logits[:, :-1].flatten(0, 1), batch[:, 1:].flatten()
    ).backward()
    expected = {
        name.replace("embed_out", "lm_head"): p.grad for name, p in theirs.named_parameters()
    }
    assert len(ours.parameters) == len(expected)
    for name, parameter in ours.parameters.items():
        assert_allclose(
            parameter.grad,
            expected[name.replace("embed_out", "lm_head")],
            atol=2e-6,
            rtol=1e-3,
            err_msg=name,
        )


def test_torchs_own_cache_counts_as_free_on_cuda(folder, monkeypatch):
    import torch

    ops = gf.load(folder, backend="torch")._runner.ops
    monkeypatch.setattr(ops, "device", "cuda")
    answers = {"mem_get_info": (100, 1000), "memory_reserved": 700, "memory_allocated": 200}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda _, answer=answer: answer)
    assert ops.free_memory() == 600
