"""The prompts of an encoder-decoder model: a target's ids, which carry those of their source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.marks import EncodedPrompt
from ...support.errors import InputError, TooLongError
from ...support.foreign import as_list
from ...tokenizers.tokenizer import Tokenizer
from .marked import MarkedText
from .reader import Prompt, PromptOptions, PromptReader, Seq2Seq


@dataclass(frozen=True)
class Direction:
    """How the model is asked for one language."""

    prefix: str  # goes before the source
    settings: Mapping[str, Any]  # for the search, over the checkpoint's own
    source_language: str  # a code, such as en
    language: str


@dataclass(frozen=True, kw_only=True)
class Seq2SeqReader(PromptReader):
    """`tokenizer` is the target's."""

    source_tokenizer: Tokenizer
    source_prefix: tuple[int, ...]
    directions: Mapping[str, Direction]  # by the code of the target's language

    def read(self, prompt: Prompt, options: PromptOptions | None = None) -> EncodedPrompt:
        if isinstance(prompt, EncodedPrompt) and prompt.source:
            return prompt
        pair = Seq2Seq(prompt) if isinstance(prompt, str) else prompt
        if not isinstance(pair, Seq2Seq):
            raise InputError(
                "An encoder-decoder model takes a text, or gf.Seq2Seq(source, target), not "
                f"{prompt!r:.60}."
            )
        if any(isinstance(side, MarkedText | EncodedPrompt) for side in (pair.source, pair.target)):
            raise InputError("Marks are for decoder-only models. Give positions as numbers.")
        special = (options or {}).get("special", True)
        source = self._ids("source", pair.source, self.source_tokenizer, special)
        source = [*self.source_prefix, *source, min(self.special_ids.ends)]
        target = [*self.decoder_prefix, *self._ids("target", pair.target, self.tokenizer, special)]
        for name, ids in (("source", source), ("target", target)):
            if len(ids) > self.config.context:
                raise self._overlong(name, f"{len(ids):,} tokens")
        return EncodedPrompt(tuple(target), source=tuple(source))

    def _ids(
        self, name: str, given: str | Sequence[int], tokenizer: Tokenizer, special: bool
    ) -> list[int]:
        if not isinstance(given, str):
            return self.checked(as_list(given, f"a str or a list of ids as the {name}"))
        try:
            self.refuse_far_too_long(given)
        except TooLongError:
            raise self._overlong(name, f"{len(given):,} characters") from None
        return self.checked(tokenizer.encode(given, special=special))

    def _overlong(self, name: str, length: str) -> TooLongError:
        return TooLongError(
            f"The {name} has {length}, and the model takes {self.config.context:,} tokens. Split it "
            "into shorter texts."
        )


def directions_of(
    tasks: Mapping[str, Any], names: Sequence[str], tokenizer_settings: Mapping[str, Any]
) -> dict[str, Direction]:
    """T5 lists its tasks. Marian has a token such as >>de<< for each language, or only one language."""
    directions = {}
    for task, settings in tasks.items():
        if task.startswith("translation_") and isinstance(settings, Mapping):
            source, _, target = task.removeprefix("translation_").partition("_to_")
            directions[target] = Direction(settings.get("prefix") or "", settings, source, target)
    source = str(tokenizer_settings.get("source_lang") or "en")
    codes = [name for name in names if name.startswith(">>") and name.endswith("<<")]
    directions |= {code[2:-2]: Direction(code, {}, source, code[2:-2]) for code in codes}
    if not directions and isinstance(only := tokenizer_settings.get("target_lang"), str):
        directions[only] = Direction("", {}, source, only)
    return directions
