"""A checkpoint's tokenizer in a browser, where JavaScript's `tokenizers` does the splitting.

All else that a tokenizer knows is worked out by the library when a site is built.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

from ..support.errors import CheckpointError
from ..support.lazy import lazy
from .pipeline import steps
from .tokenizer import Token, Tokenizer, no_token_for

# GPT-2's pattern. JavaScript's own takes U+FEFF for white space, and U+0085 for none.
_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_PROBES = ("Zoë's 1,024 cats  didn't\n\tgo.", "猫が好き 🦙", " a", "<|endoftext|></s>")


Splitter = Callable[[str], Iterable[int | None]]


def for_browser(tokenizer: Any) -> dict[str, Any]:
    """From a `HuggingFaceTokenizer`: the facts for the class below."""
    pipeline = json.loads(tokenizer._inner.to_str())
    for step in list(steps({"pre_tokenizer": pipeline["pre_tokenizer"]}, "ByteLevel")):
        if step["use_regex"] and not step["add_prefix_space"]:
            words = {"type": "Split", "pattern": {"Regex": _WORDS}, "behavior": "Isolated"}
            parts = [words | {"invert": False}, step | {"use_regex": False}]
            step |= {"type": "Sequence", "pretokenizers": parts}
    ordinary = [token for token in pipeline["added_tokens"] if not token["special"]]
    return {
        "plain_pipeline": json.dumps(pipeline | {"added_tokens": ordinary}, separators=(",", ":")),
        "added_tokens": pipeline["added_tokens"],
        "bytes": [tokenizer.token_bytes(token).hex() for token in range(tokenizer.vocab_size)],
        "special_ids": tokenizer._special_ids(),
        "added_names": list(tokenizer._added_names().items()),
        "put_first": tokenizer._put_first,
        "hides_space": tokenizer._hides_space,
        "probes": {text: [token.id for token in tokenizer._quietly(text)] for text in _PROBES},
    }


class BrowserTokenizer(Tokenizer):
    """`splitter_for` makes JavaScript's tokenizer from a pipeline's JSON."""

    def __init__(self, facts: dict[str, Any], splitter_for: Callable[[str], Splitter]) -> None:
        self._table = list(map(bytes.fromhex, facts.pop("bytes")))
        self._facts, self._splitter_for = facts, splitter_for
        self._put_first = facts["put_first"]
        self._hides_space = facts["hides_space"]
        self._plain = splitter_for(facts["plain_pipeline"])
        super().__init__(len(self._table))
        for text, ids in facts["probes"].items():
            if [token.id for token in self._quietly(text)] != ids:
                raise CheckpointError(
                    f"A browser cuts {text!r} into other tokens than the library."
                )

    @lazy
    def _with_special_tokens(self) -> Splitter:
        added = {"added_tokens": self._facts["added_tokens"]}
        return self._splitter_for(json.dumps(json.loads(self._facts["plain_pipeline"]) | added))

    def _split(self, text: str, special: bool) -> list[int | None]:
        has_special = special and any(name in text for name in self._special_names())
        return list((self._with_special_tokens if has_special else self._plain)(text))

    def _special_ids(self) -> dict[str, int]:
        return dict(self._facts["special_ids"])

    def _added_names(self) -> dict[int, str]:
        return dict(self._facts["added_names"])

    def _bytes(self, token: int) -> bytes:
        return self._table[token]

    def _quietly(self, text: str, special: bool = False) -> list[Token]:
        """JavaScript gives no offsets, and no page shows any. Each token spans the whole text."""
        ids = self._split(text, special)
        return [Token(i, self._table[i], 0, len(text)) for i in ids if i is not None]

    def lost_text(self, text: str, special: bool = False) -> str | None:
        ids = self._split(text, special)
        if None in ids or self.unknown_id in ids:
            return no_token_for("some of this text")
        return None
