"""Writes a GPT-2 or Llama checkpoint in llama.cpp's file format, in float32."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

import glassformer as gf
from glassformer.checkpoints.tensors import open_tensors


def write_gguf(model: str, path: Path) -> None:
    config = gf.parameters(model).config
    writer = gguf.GGUFWriter(path, config.family)
    writer.add_block_count(config.n_layers)
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.d_model)
    writer.add_feed_forward_length(config.d_mlp)
    writer.add_head_count(config.n_heads)
    if config.family == "llama":
        writer.add_head_count_kv(config.n_kv_heads)
        writer.add_layer_norm_rms_eps(config.epsilon)
        writer.add_rope_freq_base(_json(model, "config.json")["rope_theta"])
    else:
        writer.add_layer_norm_eps(config.epsilon)

    tokenizer = _json(model, "tokenizer.json")["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["merges"]])
    writer.add_bos_token_id(_json(model, "config.json")["bos_token_id"])
    writer.add_eos_token_id(_json(model, "config.json")["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.family.upper()], config.n_layers)
    for name, stored in open_tensors(
        Path(hf_hub_download(model, "model.safetensors")).parent
    ).items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue
        tensor = stored.read()
        if ".c_" in name:  # GPT-2 stores [input, output]
            tensor = tensor.T
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp turns neighbouring pairs
            tensor = tensor.reshape(-1, 2, config.d_head // 2, config.d_model).swapaxes(1, 2)
            tensor = tensor.reshape(-1, config.d_model)
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight", ".bias")), np.ascontiguousarray(tensor)
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _json(model: str, name: str) -> dict:
    return json.loads(Path(hf_hub_download(model, name)).read_bytes())
