"""A checkpoint's tokenizer in a browser, where JavaScript's `tokenizers` does the splitting.

All else that a tokenizer knows is worked out by the library when a site is built.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

from ..support.errors import CheckpointError, warn
from .pipeline import Pipeline, steps
from .tokenizer import Token, Tokenizer

# GPT-2's pattern. JavaScript's own takes U+FEFF for white space, and U+0085 for none.
_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_PROBES = ("Zoë's 1,024 cats  didn't\n\tgo.", "猫が好き 🦙", " a", "<|endoftext|></s>")


def for_browser(tokenizer: Any) -> tuple[Pipeline, dict[str, Any]]:
    """From a `HuggingFaceTokenizer`: its pipeline for JavaScript, and facts for the class below."""
    pipeline = json.loads(tokenizer._inner.to_str())
    pipeline["added_tokens"] = [own for own in pipeline["added_tokens"] if not own["special"]]
    for step in list(steps({"pre_tokenizer": pipeline["pre_tokenizer"]}, "ByteLevel")):
        if step["use_regex"] and not step["add_prefix_space"]:
            words = {"type": "Split", "pattern": {"Regex": _WORDS}, "behavior": "Isolated"}
            parts = [words | {"invert": False}, step | {"use_regex": False}]
            step |= {"type": "Sequence", "pretokenizers": parts}
    facts = {
        "bytes": [tokenizer.token_bytes(token).hex() for token in range(tokenizer.vocab_size)],
        "special_ids": tokenizer._special_ids(),
        "added_names": list(tokenizer._added_names().items()),
        "put_first": tokenizer._put_first,
        "hides_space": tokenizer._hides_space,
        "probes": {text: tokenizer._quietly(text) for text in _PROBES},
    }
    return pipeline, facts


class BrowserTokenizer(Tokenizer):
    """It reads every special token's name as plain text."""

    def __init__(self, facts: dict[str, Any], split: Callable[[str], Iterable[int | None]]) -> None:
        self._table = list(map(bytes.fromhex, facts.pop("bytes")))
        self._facts, self._split, self._put_first = facts, split, facts["put_first"]
        super().__init__(len(self._table))
        for text, ids in facts["probes"].items():
            if self._quietly(text) != ids:
                raise CheckpointError(
                    f"A browser cuts {text!r} into other tokens than the library."
                )

    @property
    def _hides_space(self) -> bool:
        return bool(self._facts["hides_space"])

    def _special_ids(self) -> dict[str, int]:
        return dict(self._facts["special_ids"])

    def _special_names(self) -> list[str]:
        return list(self._special_ids())

    def _added_names(self) -> dict[int, str]:
        return dict(self._facts["added_names"])

    def _bytes(self, token: int) -> bytes:
        return self._table[token]

    def _quietly(self, text: str) -> list[int]:
        return [token for token in self._split(text) if token is not None]

    def _loss(self, text: str) -> str | None:
        ids = list(self._split(text))
        if None in ids or self._special_ids().get("<unk>") in ids:
            return "The tokenizer has no token for some of this text, so the model will not see it."
        return None

    def _encode(self, text: str, special: bool) -> list[int]:
        if loss := self._loss(text):
            warn(loss)
        return self._quietly(text)

    def _tokens(self, text: str, special: bool) -> list[Token]:
        """JavaScript gives no offsets, and no page shows any. Each token spans the whole text."""
        return [Token(i, self._table[i], 0, len(text)) for i in self._encode(text, special)]
