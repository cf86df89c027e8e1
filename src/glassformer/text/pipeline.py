"""Changes to a tokenizer's pipeline, made on its JSON form. Most concern SentencePiece's, which
spell a space as ▁ and put one before a text, by a `Prepend` normalizer or by `Metaspace`."""

from collections.abc import Iterator, Mapping
from typing import Any

Pipeline = dict[str, Any]

_LLAMA_CLASSES = ("LlamaTokenizer", "LlamaTokenizerFast")


def steps(pipeline: Pipeline, kind: str) -> Iterator[dict[str, Any]]:
    """The normalizers, pre-tokenizers and decoders of this type."""
    waiting = [pipeline.get(stage) for stage in ("normalizer", "pre_tokenizer", "decoder")]
    while waiting:
        step = waiting.pop() or {}
        if step.get("type") == kind:
            yield step
        for members in ("normalizers", "pretokenizers", "decoders"):
            waiting += step.get(members, ())


def is_rebuilt_as_llama(settings: Mapping[str, Any]) -> bool:
    """transformers builds a Llama tokenizer afresh, but keeps a Mistral model's as it is written."""
    is_llama = settings.get("tokenizer_class") in _LLAMA_CLASSES
    return is_llama and settings.get("model_type") != "mistral"


def match_transformers(pipeline: Pipeline, settings: Mapping[str, Any]) -> None:
    """Make it tokenize as transformers does, given the entries of tokenizer_config.json."""
    for token in pipeline["added_tokens"]:
        if token["special"]:  # or else it would be found only after a space
            token["normalized"] = False
    if is_rebuilt_as_llama(settings) and pipeline["model"].get("byte_fallback"):
        scheme = "always" if settings.get("legacy") else "first"
        if settings.get("add_prefix_space") is False:
            scheme = "never"
        metaspace = {
            "type": "Metaspace",
            "replacement": "▁",
            "prepend_scheme": scheme,
            "split": False,
        }
        pipeline |= {"normalizer": None, "pre_tokenizer": metaspace}
    if not pipeline["decoder"]:
        spelling = [*steps(pipeline, "ByteLevel"), *steps(pipeline, "Metaspace")]
        pipeline["decoder"] = spelling[0] if spelling else None


def remove_prefix_space(pipeline: Pipeline) -> None:
    """Stop it from adding a leading space, for a text that continues another."""
    for step in steps(pipeline, "Prepend"):
        step["prepend"] = ""
    for step in steps(pipeline, "Metaspace"):
        step["prepend_scheme"] = "never"
    for step in steps(pipeline, "ByteLevel"):
        step["add_prefix_space"] = False
