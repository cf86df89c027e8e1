"""A prompt's whole words, however many tokens they have, and what a reader would call each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from ...core.marks import MASK, EncodedPrompt, Marks
from ...display.text import visible
from ...engine.model import Model, reader_of
from ...tokenizers.tokenizer import is_word, joins_words
from .vocabulary import vocabulary_of

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


class Span(NamedTuple):
    """Consecutive tokens of a prompt, or of its source."""

    in_source: bool
    start: int
    stop: int
    text: str  # with any space before it

    def respelled(self, other: str) -> str:
        """Another word, with this one's space before it."""
        return self.text.removesuffix(self.text.lstrip()) + other.strip()

    def replaced(self, prompt: EncodedPrompt, ids: Sequence[int]) -> EncodedPrompt:
        """The prompt with these ids in its place. Marks stay with their words."""
        side = prompt.side(self.in_source)
        changed = (*side.ids[: self.start], *ids, *side.ids[self.stop :])
        stop = self.start + len(ids)

        def moved(position: int) -> int:
            return position + stop - self.stop if position >= self.stop else min(position, stop - 1)

        marks: Marks = {
            name: tuple(map(moved, mark)) if isinstance(mark, tuple) else moved(mark)
            for name, mark in side.marks.items()
        }
        if self.in_source:
            return replace(prompt, source=changed, source_marks=marks)
        return replace(prompt, ids=changed, marks=marks)


def spans_of(model: Model, prompt: EncodedPrompt, in_source: bool) -> list[Span]:
    """Its words, and all that stands between them. To a character model, each character is a word."""
    text, tokens = reader_of(model).spelled(prompt.side(in_source).ids)
    has_words = bool(vocabulary_of(model).function_words)
    starts = [0]
    for position, (before, token) in enumerate(pairwise(tokens), 1):
        last, first = text[before.start : before.end][-1:], text[token.start : token.end][:1]
        joins = joins_words(first) and (joins_words(last) or before.bytes == b" ")
        if before.end <= token.start and not (has_words and joins):
            starts.append(position)
    return [
        Span(in_source, start, stop, text[tokens[start].start : tokens[stop - 1].end])
        for start, stop in pairwise([*starts, len(tokens)])
        if tokens
    ]


def words_of(model: Model, prompt: EncodedPrompt) -> list[Span]:
    """Those that could be replaced. The words that name an encoder's task are not among them."""
    source = spans_of(model, prompt, True)
    spelled = ""
    for count, span in enumerate(source, 1):
        spelled += span.text
        if spelled.strip() in map(str.strip, reader_of(model).task_prefixes()):
            source = source[count:]
            break
    return [span for span in (*source, *spans_of(model, prompt, False)) if is_word(span.text)]


def covering(
    model: Model, prompt: EncodedPrompt, in_source: bool, positions: Sequence[int]
) -> Span:
    """The whole words from the first of these positions to the last."""
    spans = spans_of(model, prompt, in_source)
    own = [span for span in spans if span.stop > min(positions) and span.start <= max(positions)]
    return Span(in_source, own[0].start, own[-1].stop, "".join(span.text for span in own))


def names_of(model: Model, prompt: EncodedPrompt, in_source: bool) -> list[str]:
    """For each position, its word in quotes, told apart from any other that is spelled alike."""
    spans = spans_of(model, prompt, in_source)
    counts, seen = Counter(quoted(span.text) for span in spans), Counter[str]()
    other_side = {quoted(span.text) for span in spans_of(model, prompt, not in_source)}
    names = []
    for span in spans:
        name = word = quoted(span.text)
        seen[word] += 1
        if counts[word] > 1:
            is_early = seen[word] <= len(_ORDINALS)
            name = (
                f"the {_ORDINALS[seen[word] - 1]} {word}" if is_early else f"{word} at {span.start}"
            )
        if word in other_side:
            name += " of the source" if in_source else " of the target"
        if not in_source and prompt.marks.get(MASK) == span.start:
            name = "the blank"
        elif not in_source and prompt.source and not span.start:
            name = "the target's start"
        names += [name] * (span.stop - span.start)
    return names


def quoted(text: str) -> str:
    """A word goes without its leading space."""
    shown = visible(text[1:] if text[:1] == " " and text.strip() else text)
    return f"“{shown.replace('␣', ' ') if text.strip() else shown}”"
