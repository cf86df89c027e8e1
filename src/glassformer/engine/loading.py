"""Puts a checkpoint, its family and a backend together."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

from ..backends import open_backend
from ..checkpoints.folder import (
    DESCRIBING_FILES,
    TOKENIZER_FILES,
    read_chat_template,
    read_json,
    read_search_settings,
    read_settings,
    read_tokenizer_settings,
)
from ..checkpoints.locate import locate, split_revision
from ..checkpoints.special_tokens import SpecialIds, read_special_ids, read_token_names
from ..checkpoints.tensors import TensorTable, open_tensors
from ..core.config import Config, Settings
from ..models import FAMILIES, family_of
from ..models.family import Family, Weights
from ..support.checks import is_whole
from ..support.errors import CheckpointError, warn
from ..tokenizers.chat_template import ChatTemplate
from ..tokenizers.marian import MarianTokenizer
from ..tokenizers.openai import ENCODINGS, OpenAiTokenizer
from ..tokenizers.tokenizer import Tokenizer
from .model import Model
from .prompts.masked import MaskedReader
from .prompts.reader import PromptReader
from .prompts.seq2seq import Seq2SeqReader, directions_of
from .running.runner import Runner
from .weight_edits import Checkpoint

_LOADED: "WeakValueDictionary[Origin, Model]" = WeakValueDictionary()


@dataclass(frozen=True)
class Origin:
    """What a model is pickled as: `load`'s arguments, with a folder's whole path or a hub commit."""

    name: str
    location: str
    options: tuple[tuple[str, Any], ...]
    files: tuple[tuple[str, int, int], ...]  # a folder's, with their sizes and times of change

    def load(self) -> Model:
        model = _LOADED.get(self)
        if model is None:
            model = load(self.location, **dict(self.options))
            if cast("Origin", model._origin).files != self.files:
                raise CheckpointError(f"{self.location} has changed since this model was pickled.")
            model.name = self.name
            _LOADED[self] = model
        return model


def load(
    model: str | os.PathLike[str] = "gpt2",
    *,
    precision: str = "f32",
    backend: str | None = None,
    threads: int | None = None,
    revision: str | None = None,
    device: str | None = None,
    bos: bool | None = None,
) -> Model:
    """Load a model by its name on the Hugging Face hub, or from a folder.

    Args:
        precision: How the weights are held: "f32", "f16" or "int8"; on torch, "f32" or "bf16".
        backend: "native", "numpy" or "torch". The default is native, if it was built.
        threads: For native and torch. The default is `GLASSFORMER_THREADS`, or else one for each
            core that the process may use, up to `OMP_NUM_THREADS`.
        revision: A branch, tag or commit on the hub. "NAME@REVISION" says the same, and
            "RUN@step-100" is a snapshot of a training run.
        device: For the torch backend: "cpu", "cuda", "cuda:1" or "mps".
        bos: Whether calls put the start token before a prompt, unless they say otherwise. By
            default they do if the model's tokenizer does.
    """
    ops = open_backend(backend, precision, threads, device)
    folder = locate_model(model, revision)
    family, config = read_family(folder)
    tensors = open_weights(folder, config)
    weights = family.read_weights(config, tensors)
    tensors.check_unused()
    if precision == "int8" and hasattr(family, "INT8_WARNING"):
        warn(family.INT8_WARNING)
    reader = replace(read_prompt_reader(folder, config), bos=bos)
    source = replace(tensors.origin, stamp=f"{tensors.origin.stamp} {config}")
    runner = Runner(config, ops, ops.prepare(weights, source), source=source)
    base, _ = split_revision(model)
    commit = None if folder == Path(os.path.expanduser(base)) else folder.name  # noqa: PTH111
    loaded = Model(str(model), commit, runner, reader, Checkpoint(folder, config, tensors.used))
    options = {"precision": precision, "backend": backend, "threads": threads, "device": device}
    location = str(base) if commit else str(folder.absolute())
    given = (*options.items(), ("revision", commit), ("bos", bos))
    files = () if commit else _files(folder, tensors.origin.files)
    loaded._origin = origin = Origin(str(model), location, given, files)
    _LOADED[origin] = loaded
    return loaded


def load_tokenizer(
    name: str | os.PathLike[str] = "gpt2", *, revision: str | None = None, source: bool = False
) -> Tokenizer:
    """A tokenizer alone: a model's, a tokenizer.json file, or one of OpenAI's such as cl100k_base.

    A Marian model has one for each language. This is the target's, unless `source` is set.
    """
    if isinstance(name, str) and name in ENCODINGS:
        return OpenAiTokenizer(name)
    if isinstance(name, str | os.PathLike) and os.path.isfile(name):  # noqa: PTH113 (never raises)
        from ..tokenizers.huggingface import HuggingFaceTokenizer

        path = Path(name)
        if path.name not in ("vocab.json", "merges.txt"):
            return HuggingFaceTokenizer.from_file(path, read_tokenizer_settings(path.parent))
        folder = locate(path.parent, "tokenizer")
    elif str(name).endswith(".json"):
        raise CheckpointError(f"There is no file {name}.")
    else:
        folder = locate(name, "tokenizer", revision=revision)
    return _read_tokenizer(folder, read_tokenizer_settings(folder), source)


def locate_model(model: str | os.PathLike[str], revision: str | None) -> Path:
    read_family(locate(model, "config", revision=revision))  # refuse before the large download
    return locate(model, "config", "tokenizer", "weights", revision=revision)


def read_family(folder: Path) -> tuple[Family[Config, Weights], Config]:
    return family_of(read_settings(folder))


def config_of(entries: Mapping[str, Any]) -> Config:
    """From what a config.json would hold."""
    return family_of(Settings(entries))[1]


def open_weights(folder: Path, config: Config | None = None) -> TensorTable:
    """A model folder's tensors, by the names that its family knows."""
    config = config or read_family(folder)[1]
    return open_tensors(folder).unwrapped(partial(FAMILIES[config.family].read_weights, config))


def read_prompt_reader(
    folder: Path, config: Config, tokenizer: Tokenizer | None = None
) -> PromptReader:
    settings = read_tokenizer_settings(folder)
    tokenizer = tokenizer or _read_tokenizer(folder, settings)
    specials = tokenizer._special_ids()
    names = read_token_names(settings, specials)
    put_first = getattr(tokenizer, "_put_first", None)
    if config.kind == "encoder-decoder":
        return _read_seq2seq_reader(folder, config, tokenizer, put_first, settings)
    if config.kind == "masked":
        return _read_masked_reader(folder, config, tokenizer, names, specials)
    if put_first is None and settings.get("add_bos_token"):
        put_first = specials.get(names.get("bos_token", ""))
    defaults = FAMILIES[config.family].START_AND_END_IDS
    special_ids = read_special_ids(folder, config.vocab_size, defaults, names, specials, put_first)
    template = read_chat_template(folder, settings)
    chat = ChatTemplate(template, names, tokenizer) if template else None
    start = None if special_ids.expects_start else special_ids.start
    if chat and start is not None and chat.marks_turns_with(tokenizer.token_text(start)):
        # Ordinary text is very surprising after a chat's marker, and usual after a document's end.
        special_ids = replace(special_ids, start=specials.get("<|endoftext|>"))
    return PromptReader(
        tokenizer, config, special_ids, chat, search_settings=read_search_settings(folder)
    )


def _read_masked_reader(
    folder: Path,
    config: Config,
    tokenizer: Tokenizer,
    names: Mapping[str, str],
    specials: Mapping[str, int],
) -> MaskedReader:
    def token(role: str, *usual: str) -> int:
        for name in (names.get(role, ""), *usual):
            if name in specials:
                return specials[name]
        raise CheckpointError(f"The tokenizer in {folder} has no {role}, such as {usual[0]}.")

    first, last = token("cls_token", "[CLS]", "<s>"), token("sep_token", "[SEP]", "</s>")
    mask, ends = token("mask_token", "[MASK]", "<mask>"), frozenset([last])
    special_ids = SpecialIds(first, ends, ends, expects_start=False)
    return MaskedReader(tokenizer, config, special_ids, mask=mask, first=first, last=last)


def _read_seq2seq_reader(
    folder: Path,
    config: Config,
    tokenizer: Tokenizer,
    put_first: int | None,
    tokenizer_settings: Mapping[str, Any],
) -> Seq2SeqReader:
    search = read_search_settings(folder)
    settings = search.over(read_settings(folder).entries())

    def token(role: str, default: int | None) -> int:
        given = settings.get(f"{role}_token_id", default)
        first = given[0] if isinstance(given, list) and given else given
        if not is_whole(first) or not 0 <= first < config.vocab_size:
            raise settings.error(f"{role}_token_id must be a token's id, not {given!r}.")
        return int(first)

    start, end = FAMILIES[config.family].START_AND_END_IDS
    prefix, ends = [token("decoder_start", start)], frozenset([token("eos", end)])
    if settings.get("forced_bos_token_id") is not None:
        prefix.append(token("forced_bos", None))
    source_tokenizer, pieces = tokenizer, {}
    if isinstance(tokenizer, MarianTokenizer):
        pieces = read_json(folder / "vocab.json")
        source_tokenizer = MarianTokenizer(folder / "source.spm", pieces)
    tasks = settings.within("task_specific_params").entries()
    return Seq2SeqReader(
        tokenizer,
        config,
        SpecialIds(prefix[0], ends, ends, expects_start=False),
        search_settings=search,
        source_tokenizer=source_tokenizer,
        source_prefix=() if put_first is None else (put_first,),
        decoder_prefix=tuple(prefix),
        directions=directions_of(tasks, list(pieces), tokenizer_settings),
    )


def _files(folder: Path, weights: Sequence[str]) -> tuple[tuple[str, int, int], ...]:
    paths = [*(folder / name for name in DESCRIBING_FILES), *map(Path, weights)]
    return tuple((p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in paths if p.exists())


def _read_tokenizer(folder: Path, settings: Mapping[str, Any], source: bool = False) -> Tokenizer:
    from ..tokenizers.huggingface import HuggingFaceTokenizer  # whose library a browser lacks

    if (folder / "target.spm").is_file():
        splitter = folder / ("source.spm" if source else "target.spm")
        return MarianTokenizer(splitter, read_json(folder / "vocab.json"))
    found = (own for own in TOKENIZER_FILES if all((folder / name).is_file() for name in own))
    return HuggingFaceTokenizer.from_file(folder / next(found)[0], settings)
