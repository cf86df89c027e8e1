"""Words that could stand in another's place, by what the unedited model knows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import Any

from ...core.marks import MASK, EncodedPrompt
from ...core.weights import Floats
from ...engine.model import Model, reader_of, runner_of
from ...engine.running.batching import batches, resumed_rows
from ...engine.running.sequences import Prediction, TokenSequence
from ...support.ranking import top_indices
from ...tokenizers.tokenizer import joins_words
from .vocabulary import shape, vocabulary_of
from .words import Span

_LOOKED_AT = 400  # tokens, among which a word's candidates are sought
_CONJUNCTION = " &"  # in any language, what follows it is often of a kind with what came before
# Nats for each standard deviation of the cosine. Two rankings take turns, as a word's very nearest
# often lead to the same answer.
_NEARNESS = (1.4, 0.6)
_MISFIT = 5  # nats that a replacement may cost the token after it
_UNFINISHED = 0.3  # the chance that a token's word goes on, from which it is taken for a fragment


class Replacements:
    def __init__(self, model: Model, prompt: EncodedPrompt) -> None:
        self._runner, self._reader = runner_of(model), reader_of(model)
        self._prompt, self._vocabulary = prompt, vocabulary_of(model)
        self._is_causal = self._runner.architecture.is_causal
        self._read = self._runner.sequence(prompt, keep_cache=True)
        predictions = self._runner.predict([self._read], [len(prompt) if self._is_causal else 1])
        # Of each of the prompt's tokens, if the model is causal.
        self._logprobs = [0.0, *map(Prediction.logprob, predictions, prompt.ids[1:])]

    def ranked(self, words: Sequence[Span], count: int) -> dict[Span, list[str]]:
        """For each word, others of its shape that are near it in meaning and likely in its place."""
        spaced = [self._ids_alone(word) for word in words]
        cosines = self._vocabulary.cosines(spaced)
        nearness = cosines / cosines.std(1, keepdims=True).clip(1e-6)
        # The mean of several pieces' vectors says less of their word than one token's does.
        nearness /= [[min(len(ids), 2)] for ids in spaced]
        likelihoods: dict[Span, Any] = dict.fromkeys(words, 0)
        asked = [(word, *question) for word in words for question in self._questions(word)]
        answers = self._predict(prompt for _, prompt, _ in asked)
        for (word, _, weight), answer in zip(asked, answers, strict=True):
            likelihoods[word] += weight * answer.logits[: self._vocabulary.size]
        ranked = {}
        for word, near in zip(words, nearness, strict=True):
            rankings = (
                self._alike(word, likelihoods[word] + weight * near) for weight in _NEARNESS
            )
            firsts = zip_longest(*(islice(ranking, count) for ranking in rankings))
            ranked[word] = list(dict.fromkeys(filter(None, chain(*firsts))))[:count]
        return ranked

    def fitting(self, pairs: Sequence[tuple[Span, str]]) -> list[tuple[Span, str]]:
        """Those that the model takes for whole words, and after which the prompt can go on."""
        asked = [
            (word, text) for word, text in pairs if self._is_spaced(word) and self._reads_on(word)
        ]
        ends = (self._up_to(word.start, self._reader.word_ids(text)) for word, text in asked)
        misfits = set()
        for (word, text), prediction in zip(asked, self._predict(ends), strict=True):
            following = self._prompt.ids[word.stop : word.stop + 1]
            costs = (self._logprobs[word.stop] - prediction.logprob(token) for token in following)
            if self._goes_on(prediction) > _UNFINISHED or sum(costs) > _MISFIT:
                misfits.add((word, text))
        return [pair for pair in pairs if pair not in misfits]

    def _goes_on(self, prediction: Prediction) -> float:
        """The chance that the last word is unfinished. An apostrophe may also follow a whole one."""
        chance = 0.0
        for token in top_indices(prediction.logits[: self._vocabulary.size], 40):
            text = self._vocabulary.text(token)
            if joins_words(text.removeprefix("'")[:1]):
                chance += math.exp(prediction.logprob(token)) / (2 if text[0] == "'" else 1)
        return chance

    def _questions(self, word: Span) -> Iterator[tuple[EncodedPrompt, float]]:
        """Prompts whose predictions are like the word, each with the weight of its logits."""
        if self._reads_on(word):
            if word.start:
                yield self._up_to(word.start), 0.5
            if self._is_spaced(word) and not self._reader.tokenizer.lost_text(_CONJUNCTION):
                yield self._up_to(word.stop, self._reader.word_ids(_CONJUNCTION)), 1
        elif isinstance(blank := self._prompt.marks.get(MASK), int):
            masked = word.replaced(self._prompt, [self._prompt.ids[blank]])
            yield replace(masked, marks={MASK: word.start}), 1

    def _alike(self, word: Span, scores: Floats) -> Iterator[str]:
        """The best tokens of the word's shape, spelled with its space."""
        vocabulary, own = self._vocabulary, word.text.strip()
        is_spaced = self._is_spaced(word)
        for text in map(vocabulary.text, top_indices(scores, _LOOKED_AT)):
            other = text.strip()
            if (
                text.startswith(" ") == is_spaced
                and shape(other) == shape(own)
                and vocabulary.is_function_word(other) == vocabulary.is_function_word(own)
                and other.lower() != own.lower()
                and (len(other) > 1 or len(own) == 1 or not is_spaced)
            ):
                yield word.respelled(other)

    def _ids_alone(self, word: Span) -> Sequence[int]:
        """Its tokens as they would be in the middle of a text."""
        if self._is_spaced(word) and not word.text.startswith(" "):
            return self._reader.word_ids(f" {word.text}", word.in_source)
        return self._prompt.side(word.in_source).ids[word.start : word.stop]

    def _is_spaced(self, word: Span) -> bool:
        """Whether the vocabulary's words of its script begin with a space."""
        first = self._vocabulary.text(self._prompt.side(word.in_source).ids[word.start])
        if first == " " and word.text.strip().isdigit():  # its numbers are spelled digit by digit
            return False
        is_joined = joins_words(word.text.strip()[:1])
        return word.text.startswith(" ") or (is_joined and bool(self._vocabulary.function_words))

    def _reads_on(self, word: Span) -> bool:
        """Whether the model can say what follows it."""
        return self._is_causal and not word.in_source

    def _up_to(self, stop: int, more: Sequence[int] = ()) -> EncodedPrompt:
        ids = (*self._prompt.ids[:stop], *more)[-self._runner.config.context :]
        return EncodedPrompt(ids, source=self._prompt.source)

    def _predict(self, prompts: Iterable[EncodedPrompt]) -> Iterator[Prediction]:
        def resumed(prompt: EncodedPrompt) -> TokenSequence:
            sequence = self._runner.sequence(prompt)
            sequence.start_from(self._read)
            return sequence

        for batch in batches(map(resumed, prompts), lambda s: resumed_rows(s.rows, s.position)):
            yield from self._runner.predict(batch, [1] * len(batch))
