"""Finds a sparse autoencoder's files, and reads them in whichever format they have."""

import os
import re
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

from ...checkpoints.locate import hub_errors
from ...io.writing import protect_model_files
from ...support import checks
from ...support.errors import CheckpointError
from .autoencoder import Sae
from .formats import CONFIG_FILES, JB, JB_REPOSITORY, READERS, Overrides


def load_sae(
    name: str | os.PathLike[str],
    *,
    site: str | tuple[str, str] | None = None,
    centred: bool | None = None,
    revision: str | None = None,
    norm_scaling_factor: float | None = None,
) -> Sae:
    """Load a sparse autoencoder or transcoder from a folder, or from "owner/repo/folder" on the hub.

    Args:
        site: Its tap, or a transcoder's (input, output). Overrides what the files say.
        centred: Whether it was trained on TransformerLens's centred stream. Default: its config.
        revision: A branch, tag or commit on the hub.
        norm_scaling_factor: What its input was multiplied by in training. An SAE whose config has
            `normalize_activations: "expected_average_only_in"` needs it, and no other takes it.
    """
    folder = _locate(name, revision)
    protect_model_files(folder / file for file in (*CONFIG_FILES, *READERS))
    weights = next(folder / file for file in READERS if (folder / file).is_file())
    if norm_scaling_factor is not None:
        checks.number("norm_scaling_factor", norm_scaling_factor, 1e-12)
    is_pair = None if site is None else not isinstance(site, str)
    try:
        sae, is_transcoder = READERS[weights.name](
            str(name), weights, Overrides(is_pair, norm_scaling_factor)
        )
    except (AttributeError, BadZipFile, EOFError, LookupError, TypeError, ValueError) as error:
        raise CheckpointError(f"The files of {name} are damaged: {error!r:.200}.") from None
    if site is not None:
        if is_pair != is_transcoder or (is_pair and len(site) != 2):
            raise CheckpointError("site is one tap, or for a transcoder, its (input, output).")
        source, target = (site, site) if isinstance(site, str) else site
        sae = replace(sae, source=source, site=target, is_before_norm=False)
    if not (sae.site and sae.source):
        example = (
            "('blocks.8.ln2.out', 'blocks.8.mlp_out')" if is_transcoder else "'blocks.8.resid_pre'"
        )
        raise CheckpointError(
            f"Neither its config nor the folder's name says which tap {name} is for. Name it, as with "
            f"site={example}."
        )
    return sae if centred is None else replace(sae, centred=bool(centred))


def _locate(name: str | os.PathLike[str], revision: str | None) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise CheckpointError(f"An SAE is a folder or a name on the hub, not {name!r:.60}.")
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises for an unknown user)
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises for a name that is too long)
        if not any((path / file).is_file() for file in READERS):
            raise _choose(name, [f.parent.name for file in READERS for f in path.glob(f"*/{file}")])
        return path
    parts = re.sub(f"^{JB}(?=/|$)", JB_REPOSITORY, str(name)).split("/")
    if not isinstance(name, str) or len(parts) < 2 or not all(re.match(r"\w", p) for p in parts):
        raise CheckpointError(f"{str(name)!r} is neither a folder nor like 'owner/repo/folder'.")
    import huggingface_hub as hub

    repository, inside = "/".join(parts[:2]), "".join(f"{part}/" for part in parts[2:])
    files = [inside + file for file in (*READERS, *CONFIG_FILES)]
    found = (hub.try_to_load_from_cache(repository, file, revision=revision) for file in files)
    cached = {Path(file).name: Path(file) for file in found if isinstance(file, str)}
    for file in cached.keys() & READERS:
        if file.startswith("params") or "cfg.json" in cached:  # Gemma Scope needs no config
            return cached[file].parent
    with hub_errors(repository, revision):
        listed = hub.list_repo_files(repository, revision=revision)
        if not set(files[: len(READERS)]) & set(listed):
            places = (file.rpartition("/") for file in listed)
            raise _choose(name, [folder for folder, _, file in places if file in READERS])
        # An older sparsify run keeps part of its settings one folder up.
        above = "".join(f"{part}/" for part in parts[2:-1]) + "config.json"
        wanted = [file for file in (above, *files) if file in listed]
        paths = [hub.hf_hub_download(repository, file, revision=revision) for file in wanted]
    return Path(paths[-1]).parent


def _choose(name: object, folders: list[str]) -> CheckpointError:
    advice = f" Add one of its {len(folders):,} folders, such as {min(folders)}." if folders else ""
    return CheckpointError(f"{name} has no SAE's weights: none of {', '.join(READERS)}.{advice}")
