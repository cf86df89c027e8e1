"""Tiny checkpoints with seeded random weights: one for each option that changes the maths."""

import json
import zlib
from dataclasses import dataclass

import numpy as np
import tokenizers
from safetensors.numpy import save, save_file

from glassformer.checkpoints.tensors import NoTensors
from glassformer.core.config import Settings
from glassformer.models import family_of

MERGES = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("l", "l"), ("Ġ", "a"), ("i", "n")]
END = 256 + len(MERGES)
VOCAB = END + 1

BASE = {
    "model_type": "gpt2",
    "n_layer": 3,
    "n_head": 3,
    "n_embd": 36,
    "n_positions": 80,
    "vocab_size": VOCAB,
    "bos_token_id": END,
    "eos_token_id": END,
}
VARIANTS = {
    "base": {},
    "n_inner": {"n_inner": 50},
    "gelu": {"activation_function": "gelu"},
    "gelu_fast": {"activation_function": "gelu_fast"},
    "gelu_pytorch_tanh": {"activation_function": "gelu_pytorch_tanh"},
    "relu": {"activation_function": "relu"},
    "swish": {"activation_function": "swish"},
    "epsilon": {"layer_norm_epsilon": 0.1},
    "unscaled": {"scale_attn_weights": False},
    "scaled_by_depth": {"scale_attn_by_inverse_layer_idx": True},
    "upcast": {"reorder_and_upcast_attn": True},
    "untied": {"tie_word_embeddings": False},
    "padded": {"vocab_size": 320},
}
_COMMON = {
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "hidden_size": 32,
    "intermediate_size": 50,
    "max_position_embeddings": 80,
    "vocab_size": VOCAB,
    "bos_token_id": END,
    "eos_token_id": END,
}
_GROUPED = _COMMON | {"num_key_value_heads": 2}
_GEMMA = _GROUPED | {
    "head_dim": 12,
    "query_pre_attn_scalar": 9,
    "sliding_window": 5,
    "tie_word_embeddings": True,
}
BASES = {
    "gpt2": BASE,
    "gpt_neo": _COMMON
    | {
        "model_type": "gpt_neo",
        "num_layers": 3,
        "attention_types": [[["global", "local", "local"], 1]],
        "window_size": 5,
    },
    "gpt_neox": _COMMON | {"model_type": "gpt_neox"},
    "opt": _COMMON | {"model_type": "opt", "ffn_dim": 50},
    "xglm": _COMMON | {"model_type": "xglm", "ffn_dim": 50},
    "bloom": _COMMON | {"model_type": "bloom", "seq_length": 80},
    "llama": _GROUPED | {"model_type": "llama"},
    "mistral": _GROUPED | {"model_type": "mistral", "sliding_window": 5},
    "qwen2": _GROUPED | {"model_type": "qwen2", "sliding_window": 5, "rope_theta": 1e6},
    "qwen3": _GROUPED | {"model_type": "qwen3", "head_dim": 12, "rope_theta": 1e6},
    "gemma2": _GEMMA
    | {"model_type": "gemma2", "attn_logit_softcapping": 3.0, "final_logit_softcapping": 6.0},
    "gemma3_text": _GEMMA | {"model_type": "gemma3_text", "sliding_window_pattern": 3},
}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 20}
_KINDS = ["full_attention", "sliding_attention", "sliding_attention"]
_LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 70,
}
_LATER_VARIANTS = {
    "gpt_neo": {
        "base": {},
        "window_size": {"window_size": 17},
        "attention_types": {"attention_types": [[["local"], 2], [["global"], 1]]},
        "attention_layers": {"attention_layers": ["local", "global", "local"]},
        "relu": {"activation_function": "relu"},
        "epsilon": {"layer_norm_epsilon": 0.1},
        "untied": {"tie_word_embeddings": False},
    },
    "gpt_neox": {
        "base": {},
        "sequential": {"use_parallel_residual": False},
        "rotary_pct": {"rotary_pct": 1.0, "rotary_emb_base": 50},
        "rope_parameters": {
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 50,
                "partial_rotary_factor": 0.5,
            }
        },
        "unbiased": {"attention_bias": False},
        "relu": {"hidden_act": "relu"},
        "epsilon": {"layer_norm_eps": 0.1},
        "tied": {"tie_word_embeddings": True},
    },
    "opt": {
        "base": {},
        "post_norm": {"do_layer_norm_before": False},
        "projected": {"do_layer_norm_before": False, "word_embed_proj_dim": 20},
        "gelu": {"activation_function": "gelu"},
        "untied": {"tie_word_embeddings": False},
    },
    "xglm": {
        "base": {},
        "unscaled": {"scale_embedding": False},
        "relu": {"activation_function": "relu"},
    },
    "bloom": {
        "base": {},
        "six_heads": {"num_attention_heads": 6, "hidden_size": 36},
        "epsilon": {"layer_norm_epsilon": 0.1},
    },
    "llama": {
        "base": {},
        "ungrouped": {"num_key_value_heads": 4},
        "one_group": {"num_key_value_heads": 1},
        "head_dim": {"head_dim": 22},
        "rope_theta": {"rope_theta": 50},
        "rope_parameters": {
            "rope_parameters": {"rope_type": "linear", "rope_theta": 50, "factor": 3.0}
        },
        "linear": {"rope_scaling": {"type": "linear", "factor": 2.0}},
        "llama3": {"rope_scaling": {"rope_type": "llama3", **_LLAMA3}},
        "attention_bias": {"attention_bias": True},
        "mlp_bias": {"mlp_bias": True},
        "gelu": {"hidden_act": "gelu"},
        "epsilon": {"rms_norm_eps": 0.1},
        "tied": {"tie_word_embeddings": True},
    },
    "mistral": {
        "base": {},
        "no_window": {"sliding_window": None},
        "head_dim": {"head_dim": 22},
    },
    "qwen2": {
        "base": {},
        "window": {"use_sliding_window": True, "max_window_layers": 1},
        "tied": {"tie_word_embeddings": True},
        "yarn": {"rope_scaling": _YARN},
        "yarn_ramp": {
            "rope_theta": 50,
            "rope_scaling": _YARN | {"beta_fast": 2, "beta_slow": 0.5, "truncate": False},
        },
        "yarn_attention_factor": {"rope_scaling": _YARN | {"attention_factor": 1.5}},
        "yarn_mscale": {"rope_scaling": _YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}},
    },
    "qwen3": {
        "base": {},
        "attention_bias": {"attention_bias": True},
        "window": {"use_sliding_window": True, "sliding_window": 5, "layer_types": _KINDS},
        "epsilon": {"rms_norm_eps": 0.1},
        "yarn": {"rope_scaling": _YARN},
    },
    "gemma2": {
        "base": {},
        "uncapped_scores": {"attn_logit_softcapping": None},
        "uncapped_logits": {"final_logit_softcapping": None},
        "scalar": {"query_pre_attn_scalar": 30},
        "layer_types": {"layer_types": _KINDS},
        "relu": {"hidden_activation": "relu"},
        "attention_bias": {"attention_bias": True},
    },
    "gemma3_text": {
        "base": {},
        "pattern": {"sliding_window_pattern": 2},
        "layer_types": {"layer_types": _KINDS},
        "two_bases": {"rope_theta": 50, "rope_local_base_freq": 500},
        "linear": {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        "rope_parameters": {
            "rope_parameters": {
                "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 50},
                "sliding_attention": {"rope_type": "default", "rope_theta": 300},
            }
        },
        "capped_logits": {"final_logit_softcapping": 6.0},
    },
}
VARIANTS |= {
    f"{family} {name}": {"model_type": family, **changes}
    for family, variants in _LATER_VARIANTS.items()
    for name, changes in variants.items()
}
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] + ':' + m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)
IDS = [(37 * i * i + 11 * i + 5) % VOCAB for i in range(80)]


@dataclass
class Tensor:
    values: np.ndarray
    saved_as: str = "f32"

    @property
    def shape(self):
        return self.values.shape

    def read(self, start=0, stop=None):
        return self.values[start:stop].copy()


def noise(name, *shape, spread=1.0):
    """NumPy promises that its legacy generator never changes, so recordings stay valid."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    return (spread * random.standard_normal(shape)).astype(np.float32)


def weights(config):
    d, vocab = config["n_embd"], config["vocab_size"]
    wide = config.get("n_inner", 4 * d)
    tensors = {
        "wte.weight": noise("wte", vocab, d, spread=0.3),
        "wpe.weight": noise("wpe", config["n_positions"], d, spread=0.3),
    }
    norms = ["ln_f"]
    for layer in range(config["n_layer"]):
        norms += [f"h.{layer}.ln_1", f"h.{layer}.ln_2"]
        shapes = {
            "attn.c_attn": (d, 3 * d),
            "attn.c_proj": (d, d),
            "mlp.c_fc": (d, wide),
            "mlp.c_proj": (wide, d),
        }
        for part, (inputs, outputs) in shapes.items():
            name = f"h.{layer}.{part}"
            tensors[f"{name}.weight"] = noise(name, inputs, outputs, spread=1.2 * inputs**-0.5)
            tensors[f"{name}.bias"] = noise(f"{name}.bias", outputs, spread=0.2)
    for name in norms:
        tensors[f"{name}.weight"] = 1 + noise(name, d, spread=0.2)
        tensors[f"{name}.bias"] = noise(f"{name}.bias", d, spread=0.2)
    tensors = {f"transformer.{name}": tensor for name, tensor in tensors.items()}
    if config.get("tie_word_embeddings") is False:
        tensors["lm_head.weight"] = noise("head", vocab, d, spread=0.3)
    return tensors


def neo_weights(config):
    """GPT-2's, with the matrices transposed, and queries, keys and values apart."""
    sizes = {
        "n_embd": "hidden_size",
        "n_inner": "intermediate_size",
        "n_layer": "num_hidden_layers",
    }
    sizes["n_positions"] = "max_position_embeddings"
    as_gpt2 = config | {ours: config[own] for ours, own in sizes.items()}
    tensors = {}
    for name, tensor in weights(as_gpt2).items():
        if name.endswith("c_attn.weight"):
            for letter, part in zip("qkv", np.split(tensor.T, 3), strict=True):
                tensors[name.replace("c_attn", f"attention.{letter}_proj")] = part * 0.6
        elif "c_attn" not in name:
            name = name.replace("attn.c_proj", "attn.attention.out_proj")
            tensors[name] = tensor.T if ".h." in name else tensor
    return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}


def later_weights(config):
    """Those of GPT-NeoX, Llama and its successors, whose matrices are [outputs, inputs]."""
    family, vocab = config["model_type"], config["vocab_size"]
    is_gemma = family.startswith("gemma")
    d, wide, heads = (
        config[key] for key in ("hidden_size", "intermediate_size", "num_attention_heads")
    )
    if is_neox := family == "gpt_neox":
        root, table, final, head = "gpt_neox", "embed_in", "final_layer_norm", "embed_out"
        attention = {"attention.query_key_value": (3 * d, d), "attention.dense": (d, d)}
        mlp = {"mlp.dense_h_to_4h": (wide, d), "mlp.dense_4h_to_h": (d, wide)}
    else:
        root, table, final, head = "model", "embed_tokens", "norm", "lm_head"
        q, kv = (
            n * config.get("head_dim", d // heads) for n in (heads, config["num_key_value_heads"])
        )
        shapes = {"q": (q, d), "k": (kv, d), "v": (kv, d), "o": (d, q)}
        attention = {f"self_attn.{name}_proj": shape for name, shape in shapes.items()}
        mlp = {"mlp.gate_proj": (wide, d), "mlp.up_proj": (wide, d), "mlp.down_proj": (d, wide)}
    tensors, norms = (
        {f"{root}.{table}.weight": noise("table", vocab, d, spread=0.3)},
        [f"{root}.{final}"],
    )
    if not config.get("tie_word_embeddings"):
        tensors[f"{head}.weight"] = noise("head", vocab, d, spread=0.3)
    for block in (f"{root}.layers.{layer}" for layer in range(config["num_hidden_layers"])):
        norms += [f"{block}.input_layernorm", f"{block}.post_attention_layernorm"]
        if is_gemma:
            norms += [f"{block}.{when}_feedforward_layernorm" for when in ("pre", "post")]
        if family in ("qwen3", "gemma3_text"):
            norms += [f"{block}.self_attn.{name}_norm" for name in "qk"]
        for part, shape in (attention | mlp).items():
            name = f"{block}.{part}"
            tensors[f"{name}.weight"] = noise(name, *shape, spread=1.2 * shape[1] ** -0.5)
            by_default = is_neox or (
                family == "qwen2" and part.endswith(("q_proj", "k_proj", "v_proj"))
            )
            if config.get("mlp_bias" if part in mlp else "attention_bias", by_default):
                tensors[f"{name}.bias"] = noise(f"{name}.bias", shape[0], spread=0.2)
    for name in norms:
        width = config["head_dim"] if "self_attn" in name else d
        tensors[f"{name}.weight"] = (0 if is_gemma else 1) + noise(name, width, spread=0.2)
        if is_neox:
            tensors[f"{name}.bias"] = noise(f"{name}.bias", d, spread=0.2)
    return tensors


def asked_weights(config):
    """Whichever its family asks for. transformers checks their names, by loading them."""
    made = {}

    class Noisy(NoTensors):
        def get(self, name, *shape):
            is_table = "embed" in name or "lm_head" in name
            spread = 0.2 if len(shape) == 1 else 0.3 if is_table else 1.2 * shape[1] ** -0.5
            is_gain = len(shape) == 1 and name.endswith("weight")
            made[name] = is_gain + noise(name, *shape, spread=spread)
            return Tensor(made[name])

    family, shape = family_of(Settings(config))
    family.read_weights(shape, Noisy())
    return made


def tokenizer(without=""):
    alphabet = sorted(set(tokenizers.pre_tokenizers.ByteLevel.alphabet()) - set(without))
    pieces = [*alphabet, *("".join(pair) for pair in MERGES), "<|endoftext|>"]
    vocab = {piece: token for token, piece in enumerate(pieces)}
    result = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, MERGES))
    result.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    result.decoder = tokenizers.decoders.ByteLevel()
    result.add_special_tokens(["<|endoftext|>"])
    return result


def save_as(tensors, path):
    """NumPy has no bfloat16, so arrays of uint16 are saved as that."""
    data = save(tensors, {"format": "pt"})
    size = int.from_bytes(data[:8], "little")
    header = data[8 : 8 + size].replace(b'"U16"', b'"BF16"')
    path.write_bytes(len(header).to_bytes(8, "little") + header + data[8 + size :])


def write(folder, template=None, **changes):
    config = BASES.get(changes.get("model_type"), BASE) | changes
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer().save(str(folder / "tokenizer.json"))
    if template:
        end = {"__type": "AddedToken", "content": "<|endoftext|>"}
        settings = {"chat_template": template, "eos_token": end}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    makers = {"gpt2": weights, "gpt_neo": neo_weights}
    makers |= dict.fromkeys(("opt", "xglm", "bloom"), asked_weights)
    make = makers.get(config["model_type"], later_weights)
    save_file(make(config), folder / "model.safetensors", {"format": "pt"})
    return folder


def write_suite(path, formulas=("(2;%a%) < (2;%b%)",), items=(("the", "cat", "dog"),)):
    """In SyntaxGym's JSON. An item is a first region, and the second in conditions a and b."""

    def condition(name, *contents):
        regions = [{"region_number": n, "content": text} for n, text in enumerate(contents, 1)]
        return {"condition_name": name, "regions": regions}

    suite = {
        "meta": {"name": path.stem, "metric": "sum"},
        "predictions": [{"type": "formula", "formula": formula} for formula in formulas],
        "items": [
            {"item_number": n, "conditions": [condition("a", first, a), condition("b", first, b)]}
            for n, (first, a, b) in enumerate(items, 1)
        ],
    }
    path.write_text(json.dumps(suite))
    return path
