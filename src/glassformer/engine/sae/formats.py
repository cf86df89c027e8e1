"""Sparse autoencoders as SAELens, EleutherAI's sparsify and Gemma Scope save them.

Each reader gives the SAE, and whether it is a transcoder.
"""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...checkpoints.folder import read_json
from ...checkpoints.tensors import TensorTable, open_tensor_file
from ...core.config import Settings
from ...core.weights import Floats, InMemory, Source
from ...support.errors import CheckpointError
from .autoencoder import Sae

CONFIG_FILES = ("cfg.json", "config.json")
JB, JB_REPOSITORY = "gpt2-small-res-jb", "jbloom/GPT2-Small-SAEs-Reformatted"
_JB_FEATURES = 24_576
_ARCHITECTURES = (
    *("standard", "topk", "jumprelu"),
    *("transcoder", "skip_transcoder", "jumprelu_transcoder", "jumprelu_skip_transcoder"),
)
_STREAM = re.compile(r"resid_|attn_out|mlp_out|embed")  # what TransformerLens centres
# sparsify names a folder for a module of transformers: what that reads, and what it gives.
_MODULE = re.compile(r"(?:\w+\.)*?(?:layers|h)\.(\d+)(|\.\w+)")
_ENDS = {
    "": ("resid_pre", "resid_post"),
    ".mlp": ("ln2.out", "mlp_out"),
    **dict.fromkeys((".attn", ".attention", ".self_attn"), ("ln1.out", "attn_out")),
}
# What a Gemma Scope SAE reads and writes, by a part of its repository's or folder's name.
_GEMMA_SITES = {
    "transcoder": ("ln2.normalized", "mlp_out"),
    "resid_post|-res": ("resid_post", "resid_post"),
    "mlp_out|-mlp": ("mlp_out", "mlp_out"),
    "attn_out|-att": ("attn.z", "attn.z"),
}
_AVERAGE_NORM = "expected_average_only_in"


class Overrides(NamedTuple):
    """What the caller has said of the SAE."""

    is_transcoder: bool | None
    norm_scaling_factor: float | None


def _from_saelens(name: str, weights: Path, given: Overrides) -> tuple[Sae, bool]:
    """Since SAELens 6, the settings about the model are under "metadata"."""
    entries = read_json(weights.with_name("cfg.json"))
    metadata = entries.get("metadata")
    entries = entries | (metadata if isinstance(metadata, dict) else {})
    settings = Settings(entries, str(weights.with_name("cfg.json")))
    architecture = _one_of(settings, "architecture", *_ARCHITECTURES)
    activation = _one_of(settings, "activation_fn_str", "relu", "topk")
    activation = _one_of(settings, "activation_fn", activation, "relu", "topk")
    _one_of(settings, "hook_head_index", None)
    _one_of(settings, "hook_point_head_index", None)

    tensors = open_tensor_file(weights)
    width = settings.size("d_in", None)
    features = settings.size("d_sae", entries.get("expansion_factor", 0) * width or None)
    is_transcoder = "transcoder" in architecture
    out = settings.size("d_out", width) if is_transcoder else width
    if "scaling_factor" in tensors and (_read(tensors, "scaling_factor", features) != 1).any():
        raise settings.error("a finetuning_scaling_factor is not supported.")
    source = str(entries.get("hook_name") or entries.get("hook_point") or "")
    site = str(entries.get("hook_name_out") or "") if is_transcoder else source
    sae = Sae(
        name=name,
        site=site,
        source=source,
        W_enc=_read(tensors, "W_enc", width, features),
        b_enc=_read(tensors, "b_enc", features),
        W_dec=_read(tensors, "W_dec", features, out),
        b_dec=_read(tensors, "b_dec", out),
        W_skip=_read(tensors, "W_skip", out, width).T if "skip" in architecture else None,
        threshold=_read(tensors, "threshold", features) if "jumprelu" in architecture else None,
        expects_start=settings.flag("prepend_bos", not metadata),
        centred=bool(_STREAM.search(source)) and _is_centred(name, settings, source, features),
    )
    if settings.flag("apply_b_dec_to_input", True) and not is_transcoder:
        sae = replace(sae, b_in=sae.b_dec)
    if "topk" in (architecture, activation):
        older = settings.within("activation_fn_kwargs").get("k")
        sae = replace(sae, k=settings.size("k", older, features))
    if settings.flag("rescale_acts_by_decoder_norm", False):
        norms = np.linalg.norm(sae.W_dec, axis=1)
        scaled = {"W_enc": sae.W_enc * norms, "b_enc": sae.b_enc * norms}
        sae = replace(sae, **scaled, W_dec=sae.W_dec / norms[:, None])
    return _with_normalization(sae, settings, given.norm_scaling_factor), is_transcoder


def _with_normalization(sae: Sae, settings: Settings, factor: float | None) -> Sae:
    """SAELens writes "none" once it has folded the average norm's factor into the weights."""
    per_row = () if sae.source != sae.site else ("layer_norm", "constant_norm_rescale")
    kind = _one_of(settings, "normalize_activations", "none", False, True, _AVERAGE_NORM, *per_row)
    if kind is not True and kind != _AVERAGE_NORM:
        return replace(_unscaled(sae, factor), normalization=kind if kind in per_row else None)
    if factor is None:
        raise settings.error(
            f"normalize_activations = {kind!r} means that its input was multiplied by a factor which "
            "these files do not hold. Give it as norm_scaling_factor= (--sae-scaling-factor). SAELens "
            "lists it in pretrained_saes.yaml. It is sqrt(d_in) over the input's mean norm."
        )
    return _folded(sae, factor)


def _folded(sae: Sae, factor: float) -> Sae:
    """An SAE for x, from one that takes and gives x times the factor."""
    b_in = None if sae.b_in is None else sae.b_in / factor
    sae = replace(sae, W_enc=sae.W_enc * factor, b_in=b_in)
    return replace(sae, W_dec=sae.W_dec / factor, b_dec=sae.b_dec / factor)


def _unscaled(sae: Sae, factor: float | None) -> Sae:
    if factor is not None:
        raise CheckpointError(
            f"{sae.name} was not trained with a norm_scaling_factor. Leave it out."
        )
    return sae


def _is_centred(name: str, settings: Settings, site: str, features: int) -> bool:
    """gpt2-small-res-jb is centred, but only SAELens's directory says so, not its own files."""
    is_for_gpt2 = settings.get("model_name") == "gpt2-small" and "resid_" in site
    is_named = JB in name or JB_REPOSITORY.partition("/")[2] in name
    is_like_it = features == _JB_FEATURES or bool(settings.get("hook_point"))
    loading = settings.within("model_from_pretrained_kwargs")
    return loading.flag("center_writing_weights", is_named or (is_for_gpt2 and is_like_it))


def _from_sparsify(name: str, weights: Path, given: Overrides) -> tuple[Sae, bool]:
    folder, entries = weights.parent, read_json(weights.with_name("cfg.json"))
    settings = Settings(entries, str(weights.with_name("cfg.json")))
    _one_of(settings, "activation", "topk")
    _one_of(settings, "signed", False)
    tensors = open_tensor_file(weights)
    width = settings.size("d_in", None)
    features = entries.get("num_latents") or width * settings.size("expansion_factor", 32)
    source = site = ""
    module = _MODULE.fullmatch(folder.absolute().name)
    if module and module[2] in _ENDS:
        source, site = (f"blocks.{module[1]}.{end}" for end in _ENDS[module[2]])
    elif folder.name in ("embed_tokens", "embed_in", "wte"):
        site = "embed"
    has_skip = settings.flag("skip_connection", False)
    # Before February 2025, only the run's own config said "transcode", and a transcoder too took
    # the decoder's bias from its input.
    is_older = "transcode" not in entries
    is_transcoder = settings.flag("transcode", has_skip)
    if is_older:
        run = read_json(folder.absolute().parent / "config.json", optional=True)
        is_transcoder = bool(run.get("transcode", has_skip))
        is_transcoder = is_transcoder if given.is_transcoder is None else given.is_transcoder
    b_dec = _read(tensors, "b_dec", width)
    sae = Sae(
        name=name,
        site=site,
        source=source if is_transcoder else site,
        W_enc=_read(tensors, "encoder.weight", features, width).T,
        b_enc=_read(tensors, "encoder.bias", features),
        W_dec=_read(tensors, "W_dec", features, width),
        b_dec=b_dec,
        b_in=None if is_transcoder and not is_older else b_dec,
        W_skip=_read(tensors, "W_skip", width, width).T if has_skip else None,
        k=settings.size("k", 32, features),
        is_before_norm=site.endswith("_out"),
    )
    return _unscaled(sae, given.norm_scaling_factor), is_transcoder


def _from_gemma_scope(name: str, weights: Path, given: Overrides) -> tuple[Sae, bool]:
    """JumpReLU, with the tap in the path. Gemma Scope 2 has safetensors, and the first has npz."""
    is_first = weights.suffix == ".npz"
    if is_first:
        with np.load(weights, allow_pickle=False) as arrays:
            stored = {key.lower(): InMemory(arrays[key].astype(np.float32)) for key in arrays}
        tensors = TensorTable(stored, weights, Source((), ""))
    else:
        tensors = open_tensor_file(weights)
    width, features = dict(tensors.items())["w_enc"].shape
    # From the repository's name on, so that the folders above it cannot mislead.
    path = re.split("(?=gemma-scope)", str(weights.absolute()))[-1]
    layer = re.search(r"layer_(\d+)", path)
    ends = next((own for key, own in _GEMMA_SITES.items() if re.search(key, path)), None)
    source = site = ""
    if layer and ends and path.startswith("gemma-scope"):
        source, site = (f"blocks.{layer[1]}.{end}" for end in ends)
    has_skip = "affine_skip_connection" in tensors
    sae = Sae(
        name=name,
        site=site,
        source=source if is_first else source.replace("ln2.normalized", "ln2.out"),
        W_enc=_read(tensors, "w_enc", width, features),
        b_enc=_read(tensors, "b_enc", features),
        W_dec=_read(tensors, "w_dec", features, width),
        b_dec=_read(tensors, "b_dec", width),
        W_skip=_read(tensors, "affine_skip_connection", width, width) if has_skip else None,
        threshold=_read(tensors, "threshold", features),
        expects_start=True,
    )
    if "embedding" in path and not layer:  # trained before Gemma scales its embeddings up
        sae = _folded(replace(sae, source="embed", site="embed"), 1 / math.sqrt(width))
    is_transcoder = sae.source != sae.site if sae.site else bool(given.is_transcoder)
    return _unscaled(sae, given.norm_scaling_factor), is_transcoder


def _one_of(settings: Settings, key: str, *allowed: Any) -> Any:
    """A setting that must be one of `allowed`, the first of which is the default."""
    value = settings.get(key)
    if value is not None and value not in allowed:
        raise settings.error(f"{key} = {value!r:.60} is not supported.")
    return allowed[0] if value is None else value


def _read(tensors: TensorTable, name: str, *shape: int) -> Floats:
    values = tensors.get(name, *shape).read()
    values.flags.writeable = False
    return values


READERS = {
    "sae_weights.safetensors": _from_saelens,
    "sae.safetensors": _from_sparsify,
    "params.npz": _from_gemma_scope,
    "params.safetensors": _from_gemma_scope,
}
