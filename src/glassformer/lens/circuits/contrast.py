"""Finds a minimal pair: the word whose replacement turns the answer into another of the same kind."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ...engine.model import reader_of
from ...support.errors import InputError
from ..answers import spelled
from ..interventions.experiment import Experiment
from .ablation import activations_and_gradients, embedding_lengths
from .replacements import Replacements
from .trials import Judge, Trial
from .vocabulary import vocabulary_of
from .words import Span, words_of

MOST_WORDS = 24  # of a longer prompt, those with the largest gradients are tried
_CANDIDATES = 20  # for a word. All words get a few, and the leading ones get the rest
_LEAST_TRIED, _LEADING_WORDS = 3, 3
_ROWS = 300  # that the first round may take, unless that leaves a word too few candidates


@dataclass(frozen=True)
class Word:
    """A whole word of the prompt, with what its best replacement does to the answer."""

    pos: int  # of its last token
    token: str  # all of its text
    replacements: list[str]  # those that were tried, the best first
    effect: float  # how far the answer's log-probability falls
    probability: float  # the answer's
    rival: str | None  # what the answer turns into, if it does
    start: int  # the position of its first token
    in_source: bool


@dataclass(frozen=True)
class Contrast:
    """With `replacement` in the place of `word`, the model favours `rival` over the answer."""

    word: str
    replacement: str
    rival: str
    before: tuple[float, float]  # the probabilities of the answer and of the rival
    after: tuple[float, float]  # and with the replacement
    likeliest: tuple[str, float]  # the top token there, which need not be the rival
    around: tuple[str, str]  # the text before the word, and the text after it


class Search:
    """Tries replacements in an experiment's one prompt. `best` is None if no word can be replaced."""

    def __init__(self, experiment: Experiment, word: Span | None, instead: str | None) -> None:
        """Finds the word unless it is given, and its replacement unless that is."""
        self._experiment, self._model, self._judge = experiment, experiment.model, Judge(experiment)
        self._prompt, self.probability = self._judge.base.prompt, self._judge.probability
        self._trials: dict[Span, list[Trial]] = defaultdict(list)
        self.best: Trial | None = None
        self.says_little = self._judge.says_little and word is None and instead is None
        if not self.says_little and (word is None or instead is None):
            replacements = Replacements(self._model, self._prompt)
            for words in [[word]] if word else self._rounds():
                if not (self.best and self.best.rival):
                    self._try_words(replacements, words)
        if instead is not None:
            self._try_own(word or (self.best.word if self.best else None), instead)

    @property
    def words(self) -> list[Word]:
        tried = sorted(self._trials, key=lambda word: (not word.in_source, word.start))
        return [self.word(span) for span in tried]

    def word(self, span: Span) -> Word:
        best, *_ = trials = self._ranked(span)
        return Word(
            pos=span.stop - 1,
            token=span.text,
            replacements=[trial.replacement for trial in trials],
            effect=self._judge.logprobs[0] - best.logprob,
            probability=math.exp(best.logprob),
            rival=spelled(self._model, best.rival.ids) if best.rival else None,
            start=span.start,
            in_source=span.in_source,
        )

    @property
    def contrast(self) -> Contrast | None:
        if self.best is None or self.best.rival is None:
            return None
        span, rival = self.best.word, self.best.rival
        ids, word = self._prompt.side(span.in_source).ids, span.text.strip()
        parts = ids[: span.start], ids[span.stop :]
        before, after = (reader_of(self._model).spelled(part)[0] for part in parts)
        return Contrast(
            word=word,
            replacement=self.best.replacement.strip(),
            rival=spelled(self._model, rival.ids),
            before=(self.probability, rival.before),
            after=(math.exp(self.best.logprob), rival.after),
            likeliest=(spelled(self._model, self.best.likeliest[0]), self.best.likeliest[1]),
            around=(before + span.text.removesuffix(word), after),
        )

    @property
    def suggestion(self) -> tuple[int, float] | None:
        return self._judge.suggestion

    def _rounds(self) -> list[list[Span]]:
        """A source's words, then content words, then function words, which tend to break a sentence."""
        words = words_of(self._model, self._prompt)
        function = [word for word in words if self._judge.is_frame(word)]
        others = [word for word in words if not self._judge.is_frame(word)]
        if self._judge.is_of_grammar and len(others) > 1:
            # The last word governs what may follow it.
            words = [word for word in words if word.in_source or word.stop < len(self._prompt)]
            others = sorted(words, key=self._judge.is_frame)  # as "her" leads to "she"
            function = []
        groups = [[word for word in others if word.in_source == side] for side in (True, False)]
        groups = [group for group in (*groups, function) if group]
        if max(map(len, groups), default=0) > MOST_WORDS:
            _, gradients = activations_and_gradients(self._experiment, self._judge.logprobs)
            for group in groups:  # each is of one side
                lengths = embedding_lengths(gradients, group[0].in_source)
                group.sort(key=lambda word: -lengths[word.start : word.stop].max())
        return [group[:MOST_WORDS] for group in groups]

    def _try_words(self, replacements: Replacements, words: Sequence[Span]) -> None:
        rows = self._prompt.rows * len(words)
        if self._judge.base.sequence.is_causal and not words[0].in_source:
            rows = sum(len(self._prompt) - word.start for word in words)
        stride = math.ceil(_CANDIDATES / max(_LEAST_TRIED, _ROWS // rows))
        ranked = replacements.ranked(words, _CANDIDATES)
        first = [(word, text) for word in words for text in ranked[word][::stride]]
        self._try(replacements.fitting(first))
        count = 1 if self._judge.is_frame(words[0]) else _LEADING_WORDS
        leading = sorted(words, key=self._strength, reverse=True)[:count]
        rest = [
            (word, text) for word in leading for text in ranked[word] if (word, text) not in first
        ]
        self._try(replacements.fitting(rest))
        bests = [self._ranked(word)[0] for word in self._trials]
        turned = [trial for trial in bests if trial.rival]
        self.best = max(turned or bests, key=lambda trial: self._strength(trial.word), default=None)

    def _try(self, pairs: Sequence[tuple[Span, str]]) -> None:
        for trial in self._judge.trials(pairs):
            self._trials[trial.word].append(trial)

    def _try_own(self, word: Span | None, instead: str) -> None:
        if word is None:
            raise InputError("This prompt has no word to replace. Name a token with because.")
        own = word.text.strip()
        text = word.respelled(instead)
        prompt = self._judge.changed(word, text) if instead.strip() else self._prompt
        if prompt == self._prompt:
            raise InputError(
                f"The replacement must be another word than {own!r}, not {instead!r:.60}."
            )
        if prompt is None:
            raise InputError(
                f"With {instead!r:.60} for {own!r} the prompt would not fit the context, or its "
                "positions would move from under the edits. Choose a word of as many tokens."
            )
        (self.best,) = self._judge.trials([(word, text)], are_chosen=True)
        self._trials = {word: [self.best]}

    def _ranked(self, word: Span) -> list[Trial]:
        """By their scores, with those that turn the answer first."""
        return sorted(self._trials[word], key=lambda t: (t.rival is None, -t.score, t.logprob))

    def _strength(self, word: Span) -> float:
        """Its two best scores, which count for more if it is rare, or related to the answer.

        Common verbs turn many answers, by changing what the sentence is about. A later id is rarer.
        """
        scores = [trial.score * (1 if trial.rival else 0.3) for trial in self._trials.get(word, [])]
        ids = list(self._prompt.side(word.in_source).ids[word.start : word.stop])
        is_rare = word.in_source or len(ids) > 1 or word.text != word.text.lower()
        rarity = 1 if is_rare else (ids[0] + 1) / vocabulary_of(self._model).size
        relatedness = 0.1 + max(0, float(self._judge.relatedness[ids].max()))
        return sum(sorted(scores)[-2:]) * math.sqrt(rarity) * relatedness
