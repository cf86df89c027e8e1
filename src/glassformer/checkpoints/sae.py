"""Reads sparse autoencoders as SAELens and EleutherAI's sparsify save them."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.config import Settings
from ..core.sae import Sae
from ..core.weights import Floats
from ..support.errors import CheckpointError
from .folder import read_json
from .locate import hub_errors
from .tensors import TensorTable, open_tensor_file

CONFIG, SAELENS_WEIGHTS, SPARSIFY_WEIGHTS = "cfg.json", "sae_weights.safetensors", "sae.safetensors"

_JB, _JB_REPOSITORY = "gpt2-small-res-jb", "jbloom/GPT2-Small-SAEs-Reformatted"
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


def load_sae(
    name: str | os.PathLike[str],
    *,
    site: str | tuple[str, str] | None = None,
    centred: bool | None = None,
    revision: str | None = None,
) -> Sae:
    """Load a sparse autoencoder or transcoder from a folder, or from "owner/repo/folder" on the hub.

    Args:
        site: Its tap, or a transcoder's (input, output). Overrides what the files say.
        centred: Whether it was trained on TransformerLens's centred stream. Default: its config.
        revision: A branch, tag or commit on the hub.
    """
    folder = _locate(name, revision)
    entries = read_json(folder / CONFIG)
    if (folder / SAELENS_WEIGHTS).is_file():
        sae = _from_saelens(str(name), folder, entries)
    elif (folder / SPARSIFY_WEIGHTS).is_file():
        sae = _from_sparsify(str(name), folder, entries)
    else:
        raise CheckpointError(f"{name} has neither {SAELENS_WEIGHTS} nor {SPARSIFY_WEIGHTS}.")
    architecture = str(entries.get("architecture"))
    is_transcoder = bool(entries.get("transcode")) or "transcoder" in architecture
    if site is not None:
        if isinstance(site, str) == is_transcoder:
            raise CheckpointError("site is one tap, or for a transcoder, its (input, output).")
        source, target = (site, site) if isinstance(site, str) else site
        sae = replace(sae, source=source, site=target, is_before_norm=False)
    if not (sae.site and sae.source):
        example = (
            "('blocks.8.ln2.out', 'blocks.8.mlp_out')" if is_transcoder else "'blocks.8.resid_pre'"
        )
        raise CheckpointError(
            f"Neither {CONFIG} nor the folder's name says which tap {name} is for. Name it, as with "
            f"site={example}."
        )
    return sae if centred is None else replace(sae, centred=bool(centred))


def _from_saelens(name: str, folder: Path, entries: dict[str, Any]) -> Sae:
    """Since SAELens 6, the settings about the model are under "metadata"."""
    metadata = entries.get("metadata")
    entries = entries | (metadata if isinstance(metadata, dict) else {})
    settings = Settings(entries, str(folder / CONFIG))
    architecture = _one_of(settings, "architecture", *_ARCHITECTURES)
    activation = _one_of(settings, "activation_fn_str", "relu", "topk")
    activation = _one_of(settings, "activation_fn", activation, "relu", "topk")
    # The second kind of scaling is part of the weights by the time that they are saved.
    _one_of(settings, "normalize_activations", "none", "expected_average_only_in", False)
    _one_of(settings, "hook_head_index", None)
    _one_of(settings, "hook_point_head_index", None)

    tensors = open_tensor_file(folder / SAELENS_WEIGHTS)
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
    return sae


def _is_centred(name: str, settings: Settings, site: str, features: int) -> bool:
    """gpt2-small-res-jb is centred, but only SAELens's directory says so, not its own files."""
    is_for_gpt2 = settings.get("model_name") == "gpt2-small" and "resid_" in site
    is_named = _JB in name or _JB_REPOSITORY.partition("/")[2] in name
    is_like_it = features == _JB_FEATURES or bool(settings.get("hook_point"))
    loading = settings.within("model_from_pretrained_kwargs")
    return loading.flag("center_writing_weights", is_named or (is_for_gpt2 and is_like_it))


def _from_sparsify(name: str, folder: Path, entries: dict[str, Any]) -> Sae:
    settings = Settings(entries, str(folder / CONFIG))
    _one_of(settings, "activation", "topk")
    _one_of(settings, "signed", False)
    tensors = open_tensor_file(folder / SPARSIFY_WEIGHTS)
    width = settings.size("d_in", None)
    features = entries.get("num_latents") or width * settings.size("expansion_factor", 32)
    source = site = ""
    module = _MODULE.fullmatch(folder.absolute().name)
    if module and module[2] in _ENDS:
        source, site = (f"blocks.{module[1]}.{end}" for end in _ENDS[module[2]])
    elif folder.name in ("embed_tokens", "embed_in", "wte"):
        site = "embed"
    is_transcoder = settings.flag("transcode", False)
    has_skip = settings.flag("skip_connection", False)
    b_dec = _read(tensors, "b_dec", width)
    return Sae(
        name=name,
        site=site,
        source=source if is_transcoder else site,
        W_enc=_read(tensors, "encoder.weight", features, width).T,
        b_enc=_read(tensors, "encoder.bias", features),
        W_dec=_read(tensors, "W_dec", features, width),
        b_dec=b_dec,
        b_in=None if is_transcoder else b_dec,
        W_skip=_read(tensors, "W_skip", width, width).T if has_skip else None,
        k=settings.size("k", 32, features),
        is_before_norm=site.endswith("_out"),
    )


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


def _locate(name: str | os.PathLike[str], revision: str | None) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise CheckpointError(f"An SAE is a folder or a name on the hub, not {name!r:.60}.")
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises for an unknown user)
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
        if not (path / CONFIG).is_file():
            raise _no_config_error(name, [found.parent.name for found in path.glob(f"*/{CONFIG}")])
        return path
    parts = re.sub(f"^{_JB}(?=/|$)", _JB_REPOSITORY, str(name)).split("/")
    if not isinstance(name, str) or len(parts) < 2 or not all(re.match(r"\w", p) for p in parts):
        raise CheckpointError(f"{str(name)!r} is neither a folder nor like 'owner/repo/folder'.")
    import huggingface_hub as hub

    repository, inside = "/".join(parts[:2]), "".join(f"{part}/" for part in parts[2:])
    files = [inside + file for file in (CONFIG, SAELENS_WEIGHTS, SPARSIFY_WEIGHTS)]
    cached = [hub.try_to_load_from_cache(repository, file, revision=revision) for file in files]
    if isinstance(cached[0], str) and any(isinstance(file, str) for file in cached[1:]):
        return Path(cached[0]).parent
    with hub_errors(repository, revision):
        listed = hub.list_repo_files(repository, revision=revision)
        if files[0] not in listed:
            raise _no_config_error(
                name, [f.rpartition("/")[0] for f in listed if f.endswith(f"/{CONFIG}")]
            )
        wanted = [file for file in files if file in listed]
        paths = [hub.hf_hub_download(repository, file, revision=revision) for file in wanted]
    return Path(paths[0]).parent


def _no_config_error(name: object, folders: list[str]) -> CheckpointError:
    advice = f" Add one of its {len(folders):,} folders, such as {min(folders)}." if folders else ""
    return CheckpointError(f"{name} has no {CONFIG}.{advice}")
