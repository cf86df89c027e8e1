"""The masked families, live against transformers and minicons."""

import re
import sys
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glassformer as gf

from ..conftest import load, log_softmax

pytestmark = pytest.mark.oracle

SERVED = [
    "google-bert/bert-base-cased",
    "FacebookAI/roberta-base",
    "distilbert/distilbert-base-uncased",
    "answerdotai/ModernBERT-base",
]
XLM_R = "FacebookAI/xlm-roberta-base"
SENTENCES = [
    "The traveler lost the souvenir.",
    "Zoë's well-fed hippopotamus, unsurprisingly, didn't budge!",
    "Who should Derek hug after shocking Richard?",
]
BLOCK = {
    "attn.q": "attention.self.query|attention.q_lin|attn.Wqkv",
    "attn.k": "attention.self.key|attention.k_lin|attn.Wqkv",
    "attn.v": "attention.self.value|attention.v_lin|attn.Wqkv",
    "attn_out": "attention.output.dense|attention.out_lin|attn.Wo",
    "ln1": "attention.output.LayerNorm|sa_layer_norm|attn_norm",
    "mlp.pre": "intermediate.dense|ffn.lin1|mlp.Wi",
    "mlp.pre_linear": "mlp.Wi",
    "mlp_out": "output.dense|ffn.lin2|mlp.Wo",
    "ln2": "output.LayerNorm|output_layer_norm|mlp_norm",
}
OUTSIDE = {
    "embed": "word_embeddings|tok_embeddings",
    "type_embed": "token_type_embeddings",
    "pos_embed": "position_embeddings",
    "ln_embed": "embeddings.LayerNorm|embeddings.norm",
    "ln_stack": "final_norm",
    "ln_final": "transform.LayerNorm|lm_head.layer_norm|vocab_layer_norm|head.norm",
}
INPUT_OF = {
    "attn.z": "attn_out",
    "mlp.post": "mlp_out",
    "resid_pre": "attn.q",
    "transform": "ln_final",
}
OUTPUT_OF = {"resid_mid": "ln1", "resid_post": "ln2"}


def check_every_tap(model, name, prompt):
    import torch
    from transformers import AutoModelForMaskedLM

    theirs = AutoModelForMaskedLM.from_pretrained(name, attn_implementation="eager").eval()
    trace, seen = model.trace(prompt), {}
    for own, module in theirs.named_modules():
        module.register_forward_hook(lambda m, x, y, own=own: seen.update({own: (m, x, y)}))
    with torch.no_grad():
        output = theirs(torch.tensor([trace.ids]), output_attentions=True)

    def expected(kind, layer):
        if kind in ("attn.scores", "attn.pattern", "logits"):
            return output.logits if kind == "logits" else output.attentions[layer]
        part, _, step = kind.partition(".") if kind.startswith("ln") else (kind, "", "")
        part = (INPUT_OF | OUTPUT_OF).get(part, part)
        pattern = OUTSIDE[part] if layer is None else rf"layers?\.{layer}\.({BLOCK[part]})"
        ((module, (x, *_), y),) = (v for k, v in seen.items() if re.search(f"({pattern})$", k))
        if not step:
            return x if kind in INPUT_OF else y
        mean = x.mean(-1, keepdim=True)
        scale = (x.var(-1, correction=0, keepdim=True) + module.eps).sqrt()
        return {"mean": mean, "scale": scale, "normalized": (x - mean) / scale, "out": y}[step]

    def modern(kind, layer):
        """ModernBERT's norms come first, its projections are fused, and its positions are rotary."""
        block = f"model.layers.{layer}"
        if kind.startswith("resid"):
            _, (x, *_), y = seen[f"{block}.mlp_norm" if kind == "resid_mid" else block]
            return y if kind == "resid_post" else x
        if kind.startswith("attn.rot_"):
            rope = sys.modules[type(theirs).__module__].apply_rotary_pos_emb
            positions, kinds = torch.arange(len(trace.ids))[None], theirs.config.layer_types
            q, k = (
                modern(f"attn.{x}", layer).unflatten(-1, (model.config.n_heads, -1)) for x in "qk"
            )
            angles = theirs.model.rotary_emb(q, positions, kinds[layer])
            return rope(q, k, *angles, unsqueeze_dim=2)[kind == "attn.rot_k"]
        for fused in (["attn.q", "attn.k", "attn.v"], ["mlp.pre", "mlp.pre_linear"]):
            if kind in fused:
                return expected(kind, layer).chunk(len(fused), -1)[fused.index(kind)]
        return expected(kind, layer)

    for tap, ours in trace.items():
        source = modern if model.config.family == "modernbert" else expected
        value = source(re.sub(r"^blocks\.\d+\.", "", tap), model.taps[tap].layer).numpy()
        if tap.endswith("scores"):  # which transformers shows only after the softmax
            ours = np.exp(log_softmax(ours))
        tolerance = 3e-4 * max(1, np.abs(value).max())
        assert_allclose(ours, value.reshape(ours.shape), atol=tolerance, err_msg=tap)


def test_every_tap_of_tiny_models(masked, masked_folder):
    check_every_tap(masked, masked_folder, "the cats [MASK] on a dog.")


@pytest.mark.parametrize("name", [*SERVED, XLM_R])
def test_every_tap_of_real_models(name):
    from transformers import AutoTokenizer

    model, tokenizer = load(name), AutoTokenizer.from_pretrained(name)
    text = " ".join(SENTENCES * 3) + " Paris is the {} of France."
    assert model.trace(text.format("___"), []).ids == tokenizer.encode(
        text.format(tokenizer.mask_token)
    )
    check_every_tap(model, name, text.format("___"))


@pytest.mark.parametrize("name", SERVED)
def test_pseudo_log_likelihood_is_that_of_minicons(name):
    from minicons.scorer import MaskedLMScorer

    theirs = MaskedLMScorer(name)
    theirs.tokenizer.batch_encode_plus = theirs.tokenizer  # a name that transformers 5 dropped
    for masking, metric in (("word", "within_word_l2r"), ("token", "original")):
        for text in SENTENCES:
            ours = gf.surprisal(load(name), text, unit="nats", masking=masking)
            (scores,) = theirs.token_score([text], PLL_metric=metric)
            owners = [token.word_index for token in ours.tokens]
            expected = np.bincount(owners, [-value for _, value in scores])
            gap = np.abs(expected - [word.surprisal for word in ours.words]).max()
            print(f"{name}, {masking}: {gap:.1e} nats")
            assert gap < 2e-3


@pytest.mark.parametrize(
    "words",  # with a space before those that have one. Punctuation is a word by itself
    [
        ["The", " traveler", " lost", " the", " souvenir", "."],
        ["Der", " Kapitän", " übersah", " die", " Schifffahrtsstraße", ",", " obwohl", " sie", "."],
        ["Кошка", " съела", " ёжика", " и", " уснула", "."],
        ["她", "喜欢", "吃", "饺子", "。"],
    ],
)
def test_xlm_r_in_other_languages_against_a_direct_computation(words):
    import torch
    from transformers import AutoTokenizer

    tokenizer, theirs = AutoTokenizer.from_pretrained(XLM_R), _masked_oracle(XLM_R)
    encoding = tokenizer("".join(words), return_offsets_mapping=True)
    ids, ends = encoding["input_ids"], np.cumsum(list(map(len, words)))
    owners = [int(ends.searchsorted(end)) for _, end in encoding["offset_mapping"][1:-1]]
    expected = np.zeros(len(words))
    for index, owner in enumerate(owners, 1):
        stop = index + owners[index - 1 :].count(owner)
        masked = [*ids[:index], *[tokenizer.mask_token_id] * (stop - index), *ids[stop:]]
        with torch.no_grad():
            expected[owner] -= (
                theirs(torch.tensor([masked])).logits[0, index].log_softmax(0)[ids[index]]
            )
    (ours,) = gf.surprisal(load(XLM_R), [words], unit="nats", join="none")
    gap = np.abs(expected - [region.surprisal for region in ours.regions]).max()
    print(f"{words[0]}: {gap:.1e} nats")
    assert gap < 2e-3


@cache
def _masked_oracle(name):
    from transformers import AutoModelForMaskedLM

    return AutoModelForMaskedLM.from_pretrained(name).eval()


def test_no_lone_space_follows_a_blank():
    trace = load(XLM_R).trace("Die Hauptstadt von Frankreich ist ___.", [])
    assert trace.tokens[-3:] == ["<mask>", ".", "</s>"]


def test_a_pair_of_sentences():
    import torch
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(SERVED[0])(
        "Who ate?", "The [MASK].", return_tensors="pt"
    )
    with torch.no_grad():
        expected = AutoModelForMaskedLM.from_pretrained(SERVED[0])(**inputs).logits[0].numpy()
    assert_allclose(load(SERVED[0]).logits("Who ate? [SEP] The [MASK]."), expected, atol=2e-3)
