"""Asks transformers for the right answers. `python -m tests.reference` records them again."""

import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from . import tiny

RECORDED = Path(__file__).parent / "recorded"
REAL_MODELS = {"gpt2": "gpt2", "distilgpt2": "distilbert/distilgpt2"}
LATER_MODELS = {"pythia": "EleutherAI/pythia-70m", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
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


def taps(model, ids):
    """Every tap of a GPT-2. Those that no module returns follow from those that one does."""
    import torch

    seen, body = {}, model.transformer

    def keep(module, inputs, output):
        seen[module] = (inputs[0] if inputs else None, output)

    hooks = [module.register_forward_hook(keep) for module in body.modules()]
    logits = model(torch.tensor([ids])).logits
    for hook in hooks:
        hook.remove()

    def norm(name, module):
        x, out = seen[module]
        mean, scale = x.mean(-1, True), (x.var(-1, False, True) + module.eps).sqrt()
        steps = {"mean": mean, "scale": scale, "normalized": (x - mean) / scale, "out": out}
        return {f"{name}.{step}": value for step, value in steps.items()}

    values = {"embed": seen[body.wte][1], "pos_embed": seen[body.wpe][1]}
    future = torch.ones(len(ids), len(ids), dtype=torch.bool).triu(1)
    for layer, block in enumerate(body.h):
        attn, mlp = block.attn, block.mlp
        q, k, v = seen[attn.c_attn][1].unflatten(-1, (3, attn.num_heads, -1)).unbind(2)
        z = seen[attn.c_proj][0].unflatten(-1, (attn.num_heads, -1))
        writes = attn.c_proj.weight.unflatten(0, (attn.num_heads, -1))
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * attn.scaling
        inside = {
            "resid_pre": seen[block.ln_1][0],
            **norm("ln1", block.ln_1),
            "attn.q": q,
            "attn.k": k,
            "attn.v": v,
            "attn.z": z,
            "attn.scores": scores.masked_fill(future, -torch.inf),
            "attn.pattern": seen[attn][1][1],
            "attn.result": torch.einsum("bphd,hdm->bphm", z, writes),
            "attn_out": seen[attn][1][0],
            "resid_mid": seen[block.ln_2][0],
            **norm("ln2", block.ln_2),
            "mlp.pre": seen[mlp.c_fc][1],
            "mlp.post": seen[mlp.c_proj][0],
            "mlp_out": seen[mlp][1],
            "resid_post": seen[block][1],
        }
        values |= {f"blocks.{layer}.{name}": value for name, value in inside.items()}
    values |= norm("ln_final", body.ln_f) | {"logits": logits}
    return {name: value[0].contiguous().numpy() for name, value in values.items()}


def record():
    with tempfile.TemporaryDirectory() as scratch:
        models = {
            name: load(tiny.write(Path(scratch, name), **changes))
            for name, changes in tiny.VARIANTS.items()
        }
        answers = {name: logprobs(model, tiny.IDS)[TINY_ROWS] for name, model in models.items()}
        save_file(answers, RECORDED / "tiny.safetensors")
        save_file(taps(models["base"], tiny.IDS[:TAP_LENGTH]), RECORDED / "taps.safetensors")
    for name, hub_name in REAL_MODELS.items():
        model = load(hub_name)
        scores = logprobs(model, LONG_IDS)[np.arange(1023), LONG_IDS[1:]]
        answers = {"scores": scores, "greedy": greedy(model, PROMPT, 40)}
        save_file(answers, RECORDED / f"{name}.safetensors")


if __name__ == "__main__":
    record()
