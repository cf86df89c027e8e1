"""Asks transformers for the right answers. `python -m tests.reference` records them again."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from . import tiny

RECORDED = Path(__file__).parent / "recorded"
REAL_MODELS = {"gpt2": "gpt2", "distilgpt2": "distilbert/distilgpt2"}
LATER_MODELS = {
    "pythia": "EleutherAI/pythia-70m",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt-neo": "EleutherAI/gpt-neo-125m",
}
TINY_ROWS = [0, 1, 17, 79]
TAP_LENGTH = 7

# "Canadians are friendly and", then 1,018 ids that repeat now and then, as a text's do.
PROMPT = [6090, 324, 1547, 389, 8030, 290]
LONG_IDS = PROMPT + [(7 * i * i + 13 * i) % 397 * 31 for i in range(1018)]


def recorded(name):
    return load_file(RECORDED / f"{name}.safetensors")


def load(name):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager"
    )
    return model.eval().requires_grad_(False)


def logprobs(model, ids):
    import torch

    return model(torch.tensor([ids])).logits[0].log_softmax(-1).numpy()


def greedy(model, ids, count):
    import torch

    prompt = torch.tensor([ids])
    options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
    out = model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
    return out[0, len(ids) :].numpy()


# transformers' names for a family's modules, by Glassformer's.
MODULES = {
    "gpt2": {
        "embed": "wte", "pos_embed": "wpe", "blocks": "h", "ln_final": "ln_f",
        "ln1": "ln_1", "attn": "attn", "qkv": ["c_attn"], "out": "c_proj",
        "ln2": "ln_2", "pre": "c_fc", "down": "c_proj",
    },
    "gpt_neo": {
        "embed": "wte", "pos_embed": "wpe", "blocks": "h", "ln_final": "ln_f",
        "ln1": "ln_1", "attn": "attn.attention", "qkv": ["q_proj", "k_proj", "v_proj"],
        "out": "out_proj", "ln2": "ln_2", "pre": "c_fc", "down": "c_proj",
    },
    "gpt_neox": {
        "embed": "embed_in", "blocks": "layers", "ln_final": "final_layer_norm",
        "ln1": "input_layernorm", "attn": "attention", "qkv": ["query_key_value"], "out": "dense",
        "ln2": "post_attention_layernorm", "pre": "dense_h_to_4h", "down": "dense_4h_to_h",
    },
    "opt": {
        "embed": "embed_tokens", "pos_embed": "embed_positions", "blocks": "layers",
        "ln_final": "final_layer_norm", "ln1": "self_attn_layer_norm", "attn": "self_attn",
        "qkv": ["q_proj", "k_proj", "v_proj"], "out": "out_proj", "ln2": "final_layer_norm",
        "pre": "fc1", "down": "fc2",
    },
    "bloom": {
        "embed": "word_embeddings", "ln_embed": "word_embeddings_layernorm", "blocks": "h",
        "ln_final": "ln_f", "ln1": "input_layernorm", "attn": "self_attention",
        "qkv": ["query_key_value"], "out": "dense", "ln2": "post_attention_layernorm",
        "pre": "dense_h_to_4h", "down": "dense_4h_to_h",
    },
    "llama": {
        "embed": "embed_tokens", "blocks": "layers", "ln_final": "norm",
        "ln1": "input_layernorm", "attn": "self_attn", "qkv": ["q_proj", "k_proj", "v_proj"],
        "out": "o_proj", "ln2": "post_attention_layernorm", "pre": "gate_proj",
        "pre_linear": "up_proj", "down": "down_proj",
    },
}  # fmt: skip
MODULES["xglm"] = MODULES["opt"] | {"ln_final": "layer_norm"}
MODULES |= dict.fromkeys(("mistral", "qwen2", "qwen3"), MODULES["llama"])
MODULES["gemma2"] = MODULES["gemma3_text"] = MODULES["llama"] | {
    "ln1_post": "post_attention_layernorm",
    "ln2": "pre_feedforward_layernorm",
    "ln2_post": "post_feedforward_layernorm",
}


def taps(model, ids):
    """Every tap. Those that no module returns follow from those that one does."""
    import torch

    seen, body, names = {}, model.base_model, MODULES[model.config.model_type]
    body = getattr(body, "decoder", body)

    def batched(x):  # OPT's feed-forward layer drops the batch's axis
        return x[None] if torch.is_tensor(x) and x.ndim == 2 else x

    def keep(module, inputs, output):
        seen[module] = (batched(inputs[0]) if inputs else None, batched(output))

    def keep_angles(module, _, keywords):
        seen[module, "angles"] = keywords.get("position_embeddings")
        seen[module, "alibi"] = keywords.get("alibi")

    hooks = [module.register_forward_hook(keep) for module in model.modules()]
    hooks += [m.register_forward_pre_hook(keep_angles, with_kwargs=True) for m in body.modules()]
    logits = model(torch.tensor([ids]), output_attentions=True).logits
    for hook in hooks:
        hook.remove()

    values = {n: seen[getattr(body, names[n])][1] for n in ("embed", "pos_embed") if n in names}
    if getattr(body, "project_in", None):
        values["embed"] = seen[body.project_in][1]
    for layer, block in enumerate(getattr(body, names["blocks"])):
        mlp = getattr(block, "mlp", block)
        ln1, ln2 = getattr(block, names["ln1"]), getattr(block, names["ln2"])
        output = seen[block][1]
        inside = {
            "resid_pre": seen[ln1][0],
            **_norm_taps("ln1", ln1, seen),
            **_attention_taps(model, block.get_submodule(names["attn"]), seen),
            "resid_mid": seen[ln2][0],
            **_norm_taps("ln2", ln2, seen),
            **{
                f"mlp.{n}": seen[getattr(mlp, names[n])][1]
                for n in ("pre", "pre_linear")
                if n in names
            },
            "mlp.post": seen[getattr(mlp, names["down"])][0],
            "mlp_out": seen[getattr(mlp, names["down"])][1],
            "resid_post": output[0] if isinstance(output, tuple) else output,
        }
        for norm, write in (("ln1_post", "attn_out"), ("ln2_post", "mlp_out")):
            if norm in names:
                inside |= _norm_taps(norm, getattr(block, names[norm]), seen)
                inside[write] = inside[f"{norm}.out"]
        if not getattr(block, "do_layer_norm_before", True):
            inside |= {"resid_pre": seen[block][0], "resid_mid": inside["ln1.out"]}
        if getattr(block, "use_parallel_residual", False):
            del inside["resid_mid"]
        values |= {f"blocks.{layer}.{name}": value for name, value in inside.items()}
    for name in ("ln_embed", "ln_final"):
        if norm := getattr(body, names.get(name, ""), None):
            values |= _norm_taps(name, norm, seen)
    values["logits"] = logits
    if getattr(model.config, "final_logit_softcapping", None):
        values["uncapped_logits"] = seen[model.lm_head][1]
    return {name: value[0].contiguous().numpy() for name, value in values.items()}


def _norm_taps(name, module, seen):
    x, out = seen[module]
    steps = {}
    if hasattr(module, "bias"):
        steps["mean"] = x.mean(-1, True)
        x = x - steps["mean"]
    epsilon = getattr(module, "eps", None) or module.variance_epsilon
    steps["scale"] = (x.square().mean(-1, True) + epsilon).sqrt()
    steps |= {"normalized": x / steps["scale"], "out": out}
    return {f"{name}.{step}": value for step, value in steps.items()}


def _attention_taps(model, attn, seen):
    import torch

    family, heads = model.config.model_type, model.config.num_attention_heads
    names = MODULES[family]
    out = getattr(attn, names["out"])
    z = seen[out][0].unflatten(-1, (heads, -1))
    projections = [seen[getattr(attn, name)][1] for name in names["qkv"]]
    if family in ("gpt_neox", "bloom"):
        q, k, v = projections[0].unflatten(-1, (heads, 3, -1)).unbind(3)
    else:
        parts = projections if len(projections) == 3 else projections[0].chunk(3, -1)
        q, k, v = (part.unflatten(-1, (-1, z.shape[-1])) for part in parts)
    values = {"q": q, "k": k, "v": v}
    if hasattr(attn, "q_norm"):
        for name in ("q_norm", "k_norm"):
            values |= _norm_taps(name, getattr(attn, name), seen)
        if family == "gemma3_text":  # which norms them with the heads first
            values = {n: v.transpose(1, 2) if "norm" in n else v for n, v in values.items()}
        q, k = values["q_norm.out"], values["k_norm.out"]
    if hasattr(model.base_model, "rotary_emb"):
        rotate = sys.modules[type(attn).__module__].apply_rotary_pos_emb
        q, k = rotate(q, k, *seen[attn, "angles"], unsqueeze_dim=2)
        values |= {"rot_q": q, "rot_k": k}
    attn_out, pattern = seen[out][1], seen[attn][1][1]
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k.repeat_interleave(heads // k.shape[2], 2))
    scores *= getattr(attn, "scaling", getattr(attn, "inv_norm_factor", 1))
    if (
        family == "bloom"
    ):  # it counts from position 0, which adds the same to all of a query's scores
        alibi = seen[attn, "alibi"]
        scores += alibi - alibi.mT
    if family == "gemma2":
        scores = attn.attn_logit_softcapping * (scores / attn.attn_logit_softcapping).tanh()
    writes = out.weight.T if isinstance(out, torch.nn.Linear) else out.weight
    is_masked = (pattern == 0).all(1, keepdim=True)
    values |= {
        "scores": scores.masked_fill(is_masked, -torch.inf),
        "pattern": pattern,
        "z": z,
        "result": torch.einsum("bphd,hdm->bphm", z, writes.unflatten(0, (heads, -1))),
    }
    return {f"attn.{name}": value for name, value in values.items()} | {"attn_out": attn_out}


def record():
    with tempfile.TemporaryDirectory() as scratch:
        models = {
            name: load(tiny.write(Path(scratch, name), **changes))
            for name, changes in tiny.VARIANTS.items()
        }
        answers = {name: logprobs(model, tiny.IDS)[TINY_ROWS] for name, model in models.items()}
        save_file(answers, RECORDED / "tiny.safetensors")
        for family in tiny.BASES:
            model = load(tiny.write(Path(scratch, family), model_type=family))
            save_file(taps(model, tiny.IDS[:TAP_LENGTH]), RECORDED / f"taps-{family}.safetensors")
    for name, hub_name in REAL_MODELS.items():
        model = load(hub_name)
        scores = logprobs(model, LONG_IDS)[np.arange(1023), LONG_IDS[1:]]
        answers = {"scores": scores, "greedy": greedy(model, PROMPT, 40)}
        save_file(answers, RECORDED / f"{name}.safetensors")


if __name__ == "__main__":
    record()
