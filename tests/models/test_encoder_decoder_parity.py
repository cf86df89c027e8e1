"""The encoder-decoder families and beam search, live against transformers."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf

from .. import tiny_seq2seq
from ..conftest import log_softmax

pytestmark = pytest.mark.oracle

SERVED = ["google-t5/t5-small", "google/flan-t5-small", "facebook/bart-base"]


def reference(name):
    from transformers import AutoModelForSeq2SeqLM

    return AutoModelForSeq2SeqLM.from_pretrained(name, attn_implementation="eager").eval()


def run_with_hooks(theirs, source, target):
    """Each module's first input and output, by name, and the model's own output."""
    import torch

    seen = {}

    def keep(name):
        def hook(_, inputs, output):
            first = output[0] if isinstance(output, tuple) else output
            seen[name] = [
                x.numpy().squeeze(0) if torch.is_tensor(x) and len(x) == 1 else x
                for x in ([*inputs, None][0], first)
            ]

        return hook

    hooks = [
        m.register_forward_hook(keep(n.removeprefix("model."))) for n, m in theirs.named_modules()
    ]
    with torch.no_grad():
        output = theirs(
            torch.tensor([source]),
            decoder_input_ids=torch.tensor([target]),
            output_attentions=True,
            use_cache=False,
        )
    for hook in hooks:
        hook.remove()
    return seen, output


def modules(family, stack, layer):
    """The names in transformers of a block's modules, by ours."""
    if family != "t5":
        block = f"{stack}.layers.{layer}"
        names = {"mlp.pre": "fc1", "down": "fc2", "ln2": "final_layer_norm"}
        for ours, norm, own in (
            ("attn", "ln1", "self_attn"),
            ("cross_attn", "ln_cross", "encoder_attn"),
        ):
            names |= {f"{ours}.{kind}": f"{own}.{kind}_proj" for kind in "qkv"}
            names |= {ours: f"{own}.out_proj", norm: f"{own}_layer_norm"}
    else:
        block, last = f"{stack}.block.{layer}", f"layer.{1 if stack == 'encoder' else 2}"
        names = {"mlp.pre": "wi", "gate": "wi_0", "mlp.pre_linear": "wi_1", "down": "wo"}
        names = {ours: f"{last}.DenseReluDense.{own}" for ours, own in names.items()}
        names["ln2"] = f"{last}.layer_norm"
        for ours, norm, own in (
            ("attn", "ln1", "0.SelfAttention"),
            ("cross_attn", "ln_cross", "1.EncDecAttention"),
        ):
            names |= {f"{ours}.{kind}": f"layer.{own}.{kind}" for kind in "qkv"}
            names |= {ours: f"layer.{own}.o", norm: f"layer.{own[0]}.layer_norm"}
    return {ours: f"{block}.{own}" for ours, own in names.items()} | {"block": block}


def expected_tap(model, name, seen, output):
    family, layer = model.config.family, model.taps[name].layer
    stack = "encoder" if name.startswith("encoder.") else "decoder"
    kind = re.sub(r"^(encoder\.)?(blocks\.\d+\.)?", "", name)
    own = modules(family, stack, layer or 0)
    own |= {"ln_final": f"{stack}.final_layer_norm", "ln_embed": f"{stack}.layernorm_embedding"}
    part, _, step = kind.partition(".")
    if part.startswith("ln"):
        x, out = seen[own[part]]
        mean = 0 if family == "t5" else x.mean(-1, keepdims=True)
        scale = np.sqrt(
            ((x - mean) ** 2).mean(-1, keepdims=True) + (1e-6 if family == "t5" else 1e-5)
        )
        return {"mean": mean, "scale": scale, "normalized": (x - mean) / scale, "out": out}[step]
    if step in ("scores", "pattern"):
        return getattr(output, f"{'cross' if part == 'cross_attn' else stack}_attentions")[layer][0]
    if kind == "embed":
        before = seen[own["ln_embed"] if family == "bart" else own["block"]][0]
        return before - (0 if family == "t5" else np.asarray(seen[f"{stack}.embed_positions"][1]))
    if kind in ("resid_mid", "resid_cross"):
        norms = ["ln1", "ln_cross", "ln2"] if stack == "decoder" else ["ln1", "ln2"]
        place = int(kind == "resid_cross")
        return seen[own[norms[place + 1]]][0] if family == "t5" else seen[own[norms[place]]][1]
    if kind in ("logits", "out"):
        return (output.logits if kind == "logits" else output.encoder_last_hidden_state)[0]
    module, side = {
        "pos_embed": (f"{stack}.embed_positions", 1),
        "resid_pre": (own["block"], 0),
        "resid_post": (own["block"], 1),
        "attn.z": (own["attn"], 0),
        "attn_out": (own["attn"], 1),
        "cross_attn.z": (own["cross_attn"], 0),
        "cross_attn_out": (own["cross_attn"], 1),
        "mlp.pre": (own["gate" if model.config.gated else "mlp.pre"], 1),
        "mlp.post": (own["down"], 0),
        "mlp_out": (own["down"], 1),
    }.get(kind) or (own[kind], 1)
    return seen[module][side]


def check_every_tap(model, theirs, prompt):
    trace = model.trace(prompt)
    seen, output = run_with_hooks(theirs, trace.source_ids, trace.ids)
    for name, ours in trace.items():
        expected = np.asarray(expected_tap(model, name, seen, output)).reshape(ours.shape)
        if name.endswith("scores"):  # which transformers shows only after the softmax
            ours = np.exp(log_softmax(ours))
        assert_allclose(ours, expected, atol=3e-4 * max(1, np.abs(expected).max()), err_msg=name)
    gap = np.abs(log_softmax(model.logits(prompt)) - log_softmax(output.logits[0].numpy())).max()
    print(f"{model.name}: log-probabilities differ by {gap:.1e}")
    assert gap < 2e-3


def their_ids(theirs, ids, skipped, **options):
    import torch

    with torch.no_grad():
        return theirs.generate(torch.tensor([ids]), do_sample=False, **options)[
            0, skipped:
        ].tolist()


def test_every_tap_of_tiny_models(seq2seq, seq2seq_folder):
    prompt = gf.Seq2Seq([*range(4, 24)], [*range(20, 6, -1)])
    check_every_tap(seq2seq, reference(seq2seq_folder), prompt)


@pytest.mark.parametrize("name", SERVED)
def test_every_tap_of_real_models(name):
    from transformers import AutoTokenizer

    model, text = (
        gf.load(name),
        "Translate this: Zoe gets up at 6:30 in the morning. " * 10 + "Why?",
    )
    assert model.trace(text, []).source_ids == AutoTokenizer.from_pretrained(name).encode(text)
    check_every_tap(model, reference(name), gf.Seq2Seq(text, "Ich stehe um 6:30 Uhr auf. " * 3))


def test_marians_tokenizer(tmp_path):
    from transformers import MarianTokenizer

    model = gf.load(tiny_seq2seq.write(tmp_path, "marian"))
    theirs = MarianTokenizer.from_pretrained(tmp_path)
    source, target = ">>de<< the  dogs sat: 6 cats", "die Hunde und Katzen"
    trace = model.trace(gf.Seq2Seq(source, target), [])
    assert trace.source_ids == theirs(source).input_ids
    assert trace.ids[1:] == theirs(text_target=target).input_ids[:-1]
    assert model.tokenizer.decode(trace.ids[1:]) == target


SEARCHES = [
    {"beams": 1},
    {"beams": 1, "repetition_penalty": 1.5},
    {"beams": 4},
    {"beams": 3, "repetition_penalty": 1.5},
    {"beams": 4, "length_penalty": 2.0, "early_stopping": "never"},
    {"beams": 4, "length_penalty": 0.0, "early_stopping": True},
    {"beams": 4, "length_penalty": -1.0},
]


@pytest.mark.parametrize("options", SEARCHES)
def test_beams_of_tiny_models(seq2seq_folder, options):
    model, theirs = gf.load(seq2seq_folder), reference(seq2seq_folder)
    end = theirs.config.eos_token_id
    settings = {"num_beams" if key == "beams" else key: value for key, value in options.items()}
    for source in np.random.default_rng(0).integers(4, 30, (6, 5)).tolist():
        bias = float(source[0] % 5)  # so that some texts end early
        ours = model.generate(gf.Seq2Seq(source), max_tokens=12, logit_bias={end: bias}, **options)
        skipped = len(model.trace(gf.Seq2Seq(source), []).ids)
        more = {"max_length": 12 + skipped, "sequence_bias": [[[end], bias]]}
        more["use_cache"] = False  # its T5's cache has only as many layers as the encoder
        assert ours.ids == their_ids(theirs, [*source, end], skipped, **settings, **more)


def test_beams_of_gpt2(gpt2):
    from transformers import AutoModelForCausalLM

    theirs, ids = (
        AutoModelForCausalLM.from_pretrained("gpt2"),
        gpt2.tokenizer.encode("Canadians are"),
    )
    expected = their_ids(theirs, ids, len(ids), num_beams=4, max_new_tokens=16)
    assert gpt2.generate(ids, beams=4, max_tokens=16).ids == expected


def test_translations(data):
    model, theirs = gf.load(SERVED[0]), reference(SERVED[0])
    lines = data("newstest2013/first500.eng").read_text("utf-8").splitlines()[:8]
    for result in gf.translate(model, lines, to="de"):
        source = model.trace(f"translate English to German: {result.source}", []).source_ids
        assert result.ids == their_ids(
            theirs, source, 1, num_beams=4, early_stopping=True, max_length=300
        )
