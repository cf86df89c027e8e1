"""Tiny checkpoints with seeded random weights: one for each option that changes the maths."""

import json
import zlib

import numpy as np
import tokenizers
from safetensors.numpy import save_file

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
IDS = [(37 * i * i + 11 * i + 5) % VOCAB for i in range(80)]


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


def tokenizer(without=""):
    alphabet = sorted(set(tokenizers.pre_tokenizers.ByteLevel.alphabet()) - set(without))
    pieces = [*alphabet, *("".join(pair) for pair in MERGES), "<|endoftext|>"]
    vocab = {piece: token for token, piece in enumerate(pieces)}
    result = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, MERGES))
    result.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    result.decoder = tokenizers.decoders.ByteLevel()
    result.add_special_tokens(["<|endoftext|>"])
    return result


def write(folder, **changes):
    config = BASE | changes
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer().save(str(folder / "tokenizer.json"))
    save_file(weights(config), folder / "model.safetensors", {"format": "pt"})
    return folder
