"""Puts a checkpoint, its family and a backend together."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

from ..backends import open_backend
from ..checkpoints.folder import read_chat_template, read_json, read_settings, read_special_ids
from ..checkpoints.locate import locate
from ..checkpoints.tensors import open_tensors
from ..core.config import Config
from ..core.errors import CheckpointError, GlassformerWarning
from ..models import FAMILIES, Family
from ..text.chat_template import ChatTemplate
from ..text.huggingface import HuggingFaceTokenizer
from ..text.openai import ENCODINGS, OpenAiTokenizer
from ..text.tokenizer import Tokenizer
from .model import Model
from .network import Network
from .prompts import PromptReader

# The start and end tokens that transformers takes for a config that names none.
_DEFAULT_SPECIAL_IDS = {"gpt2": (50256, 50256), "gpt_neox": (0, 2), "llama": (1, 2)}


def load(
    model: str | os.PathLike[str] = "gpt2",
    *,
    precision: str = "f32",
    backend: str | None = None,
    threads: int | None = None,
    revision: str | None = None,
    device: str | None = None,
) -> Model:
    """Load a model by its name on the Hugging Face hub, or from a folder.

    precision   "f32", "f16" or "int8", or on torch "bf16": how the weights are held
    backend     "native", "numpy" or "torch". By default native, if it was built.
    threads     for the native backend. By default, one for each core that the process may use.
    revision    a branch, tag or commit on the hub
    device      for the torch backend: "cpu", "cuda", "cuda:1" or "mps"
    """
    ops = open_backend(backend, precision, threads, device)
    folder = locate_model(model, revision)
    family, config = read_family(folder)
    stored = family.read_weights(config, tensors := open_tensors(folder))
    tensors.warn_of_unused()
    if precision == "int8" and config.family == "gpt_neox":
        message = (
            "GPT-NeoX models round poorly: at int8, Pythia-70m's best token changes about one time "
            "in twenty. Use f16, which is exact for Pythia, where the numbers matter."
        )
        warnings.warn(message, GlassformerWarning, stacklevel=2)
    reader = read_prompt_reader(folder, config)
    source = replace(tensors.origin, stamp=f"{tensors.origin.stamp} {config}")
    network = Network(family, config, ops, ops.prepare(stored, source), stored)
    commit = None if folder == Path(os.path.expanduser(model)) else folder.name  # noqa: PTH111
    return Model(str(model), commit, network, reader)


def load_tokenizer(
    name: str | os.PathLike[str] = "gpt2", *, revision: str | None = None
) -> Tokenizer:
    """A tokenizer alone: a model's, a tokenizer.json file, or one of OpenAI's such as cl100k_base."""
    if isinstance(name, str) and name in ENCODINGS:
        return OpenAiTokenizer(name)
    if isinstance(name, str | os.PathLike) and os.path.isfile(name):  # noqa: PTH113 (never raises)
        path = Path(name)
        if path.name in ("vocab.json", "merges.txt"):
            return _read_tokenizer(locate(path.parent, "tokenizer"))
        return HuggingFaceTokenizer.from_file(path)
    if str(name).endswith(".json"):
        raise CheckpointError(f"There is no file {name}.")
    return _read_tokenizer(locate(name, "tokenizer", revision=revision))


def locate_model(model: str | os.PathLike[str], revision: str | None) -> Path:
    read_family(locate(model, "config", revision=revision))  # refuse before the large download
    return locate(model, "config", "tokenizer", "weights", revision=revision)


def read_family(folder: Path) -> tuple[Family, Config]:
    settings = read_settings(folder)
    # The earliest GPT-2 checkpoints were saved before configs had a model_type.
    family = settings.choice("model_type", "gpt2" if settings.get("n_embd") else None, FAMILIES)
    return family, family.read_config(settings)


def read_prompt_reader(folder: Path, config: Config) -> PromptReader:
    special_ids = read_special_ids(
        folder, config.vocab_size, *_DEFAULT_SPECIAL_IDS.get(config.family, (None, None))
    )
    tokenizer, template = _read_tokenizer(folder), read_chat_template(folder)
    return PromptReader(
        tokenizer, config, special_ids, template and ChatTemplate(*template, tokenizer)
    )


def _read_tokenizer(folder: Path) -> Tokenizer:
    if (folder / "tokenizer.json").is_file():
        return HuggingFaceTokenizer.from_file(folder / "tokenizer.json")
    settings = read_json(folder / "tokenizer_config.json", optional=True)
    return HuggingFaceTokenizer.from_merges(folder, settings)
