"""Makes a tokenizer split text as transformers does, which lets tokenizer_config.json overrule it."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

TokenizerSettings = Mapping[str, Any]

# The class that a model_type implies, and the classes that are another under a name of their own.
_CLASSES = {
    **dict.fromkeys(("gpt2", "gpt_neo", "gpt_neox", "GPTNeoX"), "GPT2"),
    **dict.fromkeys(("roberta", "bart", "Bart"), "Roberta"),
    **dict.fromkeys(("bert", "distilbert", "DistilBert"), "Bert"),
    **dict.fromkeys(("xlm-roberta", "camembert", "Camembert"), "XLMRoberta"),
    "t5": "T5",
}
_FLAGS = ("lstrip", "rstrip", "single_word", "normalized")  # of an added token
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def match_transformers(tokenizer: Tokenizer, folder: Path, settings: TokenizerSettings) -> None:
    """Changes it in place, because parsing a large vocabulary again takes seconds."""
    kind = class_of(settings)
    if kind in ("T5", "XLMRoberta", "Albert") and isinstance(tokenizer.model, models.Unigram):
        _as_t5(tokenizer, _albert_steps(settings) if kind == "Albert" else [])
    elif kind == "Llama" and getattr(tokenizer.model, "byte_fallback", False):
        _as_llama(tokenizer, settings)
    elif kind == "Bert" and isinstance(tokenizer.normalizer, normalizers.BertNormalizer):
        for key in _BERT_SETTINGS.keys() & settings.keys():
            setattr(tokenizer.normalizer, _BERT_SETTINGS[key], settings[key])
    elif kind in ("GPT2", "Roberta") and "add_prefix_space" in settings:
        for step in _steps(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel):
            step.add_prefix_space = bool(settings["add_prefix_space"])
    _add_tokens(tokenizer, folder, settings)
    if kind == "Albert":  # as in Goldfish's GPT-2 models, which were trained with [CLS] first
        tokenizer.add_special_tokens(["[CLS]", "[SEP]"])
        put_first(tokenizer, "[CLS]")
    if isinstance(tokenizer.model, models.Unigram):
        _break_special_names(tokenizer)
    if tokenizer.decoder is None:
        if _steps(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel):
            tokenizer.decoder = decoders.ByteLevel()
        for step in _steps(tokenizer.pre_tokenizer, pre_tokenizers.Metaspace):
            tokenizer.decoder = decoders.Metaspace(step.replacement, step.prepend_scheme)


def class_of(settings: TokenizerSettings) -> str:
    """Such as "Llama" for LlamaTokenizerFast. A Mistral model's is kept as it is written."""
    if settings.get("model_type") == "mistral":
        return ""
    name = str(settings.get("tokenizer_class") or settings.get("model_type"))
    name = name.removesuffix("Fast").removesuffix("Tokenizer")
    return _CLASSES.get(name, name)


def _steps(stage: Any, kind: type) -> list[Any]:
    """The steps of this kind in a normalizer or pre-tokenizer, which may be a sequence of them."""
    if isinstance(stage, normalizers.Sequence | pre_tokenizers.Sequence):
        return [step for member in cast("Any", stage) for step in _steps(member, kind)]
    return [stage] if isinstance(stage, kind) else []


def put_first(tokenizer: Tokenizer, name: str) -> None:
    special = [(name, tokenizer.token_to_id(name))]
    tokenizer.post_processor = processors.TemplateProcessing(f"{name} $A", special_tokens=special)


def _albert_steps(settings: TokenizerSettings) -> list[Any]:
    steps: list[Any] = [normalizers.Replace(quotes, '"') for quotes in ("``", "''")]
    if not settings.get("keep_accents"):
        steps += [normalizers.NFKD(), normalizers.StripAccents()]
    return [*steps, normalizers.Lowercase()] if settings.get("do_lower_case", True) else steps


def _as_t5(tokenizer: Tokenizer, first: list[Any]) -> None:
    tokenizer.normalizer = normalizers.Sequence(
        [*first, *_steps(tokenizer.normalizer, normalizers.Precompiled)]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )


def _as_llama(tokenizer: Tokenizer, settings: TokenizerSettings) -> None:
    scheme = "always" if settings.get("legacy") else "first"
    if settings.get("add_prefix_space") is False:
        scheme = "never"
    tokenizer.normalizer = normalizers.Sequence([])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)


def _add_tokens(tokenizer: Tokenizer, folder: Path, settings: TokenizerSettings) -> None:
    """The added tokens of all the files, each with the flags that the latest format gives it."""
    named = [value for key, value in settings.items() if key.endswith("_token")]
    named += settings.get("additional_special_tokens") or ()
    entries = [entry if isinstance(entry, dict) else {"content": entry} for entry in named]
    specials = {own["content"]: own for own in entries if isinstance(own.get("content"), str)}

    ids = {name: tokenizer.token_to_id(name) for name in specials}
    if (older := folder / "added_tokens.json").is_file():
        ids |= json.loads(older.read_bytes())
    added: dict[int, Mapping[str, Any]] = {
        token: {**specials.get(name, {}), "content": name, "special": name in specials}
        for name, token in ids.items()
        if token is not None
    }
    for token, own in tokenizer.get_added_tokens_decoder().items():
        added[token] = {key: getattr(own, key) for key in ("content", "special", *_FLAGS)}
    for token, entry in (settings.get("added_tokens_decoder") or {}).items():
        added[int(token)] = entry
    tokenizer.add_tokens([_added_token(added[token]) for token in sorted(added)])


def _added_token(entry: Mapping[str, Any]) -> AddedToken:
    flags = {flag: entry[flag] for flag in _FLAGS if flag in entry}
    if special := entry.get("special", True):
        flags["normalized"] = False  # or else it would be found only after a space
    return AddedToken(entry["content"], special=special, **flags)


def _break_special_names(tokenizer: Tokenizer) -> None:
    """A Unigram vocabulary has their names as pieces, and would find them in plain text too."""
    names = [t.content for t in tokenizer.get_added_tokens_decoder().values() if t.special]
    starts = "|".join(f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in names)
    if starts:
        steps = [tokenizer.pre_tokenizer, pre_tokenizers.Split(Regex(starts), "isolated")]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(list(filter(None, steps)))
