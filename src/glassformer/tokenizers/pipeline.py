"""Changes to a tokenizer's pipeline, made on its JSON form. Most concern SentencePiece's, which
spell a space as ▁ and put one before a text, by a `Prepend` normalizer or by `Metaspace`."""

from collections.abc import Iterator
from typing import Any

Pipeline = dict[str, Any]


def steps(pipeline: Pipeline, kind: str) -> Iterator[dict[str, Any]]:
    """The normalizers, pre-tokenizers and decoders of this type."""
    waiting = [pipeline.get(stage) for stage in ("normalizer", "pre_tokenizer", "decoder")]
    while waiting:
        step = waiting.pop() or {}
        if step.get("type") == kind:
            yield step
        for members in ("normalizers", "pretokenizers", "decoders"):
            waiting += step.get(members, ())


def remove_prefix_space(pipeline: Pipeline) -> None:
    """Stop it from adding a leading space, for a text that continues another."""
    for step in steps(pipeline, "WhitespaceSplit"):  # T5's, which would leave no space at all
        step |= {"type": "Sequence", "pretokenizers": []}
        squeeze = {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": " "}
        normalizers = filter(None, [pipeline["normalizer"], squeeze])
        pipeline["normalizer"] = {"type": "Sequence", "normalizers": list(normalizers)}
    for step in steps(pipeline, "Prepend"):
        step["prepend"] = ""
    for step in steps(pipeline, "Metaspace"):
        step["prepend_scheme"] = "never"
    for step in steps(pipeline, "ByteLevel"):
        step["add_prefix_space"] = False
