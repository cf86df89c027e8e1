"""The prompts of an encoder-decoder model: a target's ids, which carry those of their source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core.marks import EncodedPrompt
from ...support.errors import InputError, TooLongError
from ...support.foreign import as_list
from ...tokenizers.tokenizer import Tokenizer
from .marked import Mark, Substring, place_marks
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
        special = (options or {}).get("special", True)
        source = self._ids("source", pair.source, self.source_tokenizer, special)
        source = [*self.source_prefix, *source, min(self.special_ids.ends)]
        target = [*self.decoder_prefix, *self._ids("target", pair.target, self.tokenizer, special)]
        for name, ids in (("source", source), ("target", target)):
            if len(ids) > self.config.context:
                raise self._overlong(name, f"{len(ids):,} tokens")
        return self._marked(EncodedPrompt(tuple(target), source=tuple(source)), pair)

    def task_prefixes(self) -> list[str]:
        return [direction.prefix for direction in self.directions.values()]

    def _tokenizer_of(self, in_source: bool) -> Tokenizer:
        return self.source_tokenizer if in_source else self.tokenizer

    def _marked(self, prompt: EncodedPrompt, pair: Seq2Seq) -> EncodedPrompt:
        """With the marks of the pair, and those that its source or its target has of its own."""
        either, *given = (getattr(x, "marks", {}) for x in (pair, pair.source, pair.target))
        if not (either or any(given)):
            return prompt
        own: dict[bool, dict[str, Mark]] = {True: dict(given[0]), False: dict(given[1])}
        spelled = {side: self.searchable(prompt.side(side).ids) for side in own}
        for name, mark in either.items():
            sides = [s for s in own if isinstance(mark, Substring) and mark.text in spelled[s][0]]
            if len(sides) > 1:
                raise InputError(
                    f"{mark.text!r:.60} occurs in both the source and the target. Give more of its "
                    "text, or mark one of them alone: gf.Seq2Seq(gf.Prompts(...)[0], target)."
                )
            own[True in sides][name] = mark
        marks = {
            s: place_marks(own[s], list(prompt.side(s).ids), 0, *spelled[s]).marks for s in own
        }
        return replace(prompt, marks=marks[False], source_marks=marks[True])

    def _ids(
        self, name: str, given: str | Sequence[int], tokenizer: Tokenizer, special: bool
    ) -> list[int]:
        if not isinstance(given, str):
            given = given.ids if isinstance(given, EncodedPrompt) else given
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
