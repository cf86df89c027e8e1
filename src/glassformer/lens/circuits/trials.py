"""Runs a prompt with one word replaced, and judges whether that turns the answer."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...core.marks import EncodedPrompt
from ...core.ops import Ops
from ...core.weights import Floats
from ...engine.model import reader_of
from ...support.ranking import top_indices
from ...tokenizers.tokenizer import is_word
from ..answers import Ids, spelled
from ..interventions.experiment import Experiment
from ..interventions.patched_runs import PatchedRun, PatchRunner
from .vocabulary import shape, vocabulary_of
from .words import Span

_KIND = 120  # an answer's nearest tokens
_FUNCTION_KIND = 8  # of those, for a function word, as all function words are near each other
_MOST_LEFT = 0.7  # of its probability, for an answer that is turned
_CLEAR = 0.4  # the score below which another function word has probably just broken the sentence
_NOT_FAR = 0.05  # of the answer's probability, for a word that is suggested instead
_FAINT = 0.1  # of the answer's first probability, for a rival


class Rival(NamedTuple):
    ids: Ids
    before: float  # its probability
    after: float  # and with the replacement


class Trial(NamedTuple):
    word: Span
    replacement: str
    prompt: EncodedPrompt
    logprob: float  # the answer's
    rival: Rival | None  # if the answer is turned
    likeliest: tuple[int, float]  # the top token, and its probability
    score: float


class Judge:
    """For an experiment's one prompt and its answer."""

    def __init__(self, experiment: Experiment) -> None:
        self._model, self._metric = experiment.model, experiment.metric
        self._vocabulary, self.base = vocabulary_of(self._model), next(experiment.groups())[0].own
        self._patcher = PatchRunner(experiment.runner)
        ((_, logits),) = self._patcher.run([PatchedRun(self.base)])
        self.logprobs, self._probs = self._metric.logprobs(logits), self._softmax(logits)
        self.probability = math.exp(self.logprobs[0])
        right, self._wrong = self._metric.expected[0]
        self._answer = np.atleast_1d(np.array(right)).tolist()
        self._text = spelled(self._model, right if isinstance(right, tuple) else self._answer[0])
        wrong = [] if self._wrong is None else [np.atleast_1d(np.array(self._wrong)).tolist()]
        cosines = self._vocabulary.cosines([self._answer, *wrong])
        self.relatedness = cosines.max(0)  # of every token to the answers
        self._near = top_indices(cosines[0], _KIND)
        self._kind = [token for token in self._near if self._could_rival(token)]
        self.is_of_grammar = self._vocabulary.is_function_word(self._text)
        if self.is_of_grammar and not self.base.prompt.source:
            self._kind = self._kind[:_FUNCTION_KIND]

    def changed(self, word: Span, text: str) -> EncodedPrompt | None:
        """The prompt with that replacement, unless it is too long, or edits would lose their places."""
        ids = reader_of(self._model).word_ids(text, word.in_source)
        prompt = word.replaced(self.base.prompt, ids)
        is_moved = len(ids) != word.stop - word.start and self.base.sequence.depends_on_position
        reach = len(prompt) + max(map(len, self.base.continuations))
        is_too_long = max(reach, len(prompt.source)) > self._model.config.context
        return None if is_moved or is_too_long else prompt

    def trials(
        self, pairs: Sequence[tuple[Span, str]], are_chosen: bool = False
    ) -> Iterator[Trial]:
        """A replacement that the user has chosen may turn the answer into one of any kind."""
        runs = (PatchedRun(self.base, cell=pair, prompt=self.changed(*pair)) for pair in pairs)
        for run, logits in self._patcher.run(run for run in runs if run.prompt):
            (word, text), probs = run.cell, self._softmax(logits)
            logprobs, likeliest = self._metric.logprobs(logits), int(probs.argmax())
            left = math.exp(logprobs[0])
            rivals = self._rivals(probs, logprobs)
            score = sum(self._score(probs, left, r) * self._interest(word, text, r) for r in rivals)
            if self._wrong is None:  # a faint rival wins only because the answer is gone
                standing = self.probability / self._probs.max()
                least = max(_FAINT * self.probability, standing * probs[likeliest] / 2)
                rivals = [rival for rival in rivals if rival.after >= max(least, left / _MOST_LEFT)]
                if are_chosen and likeliest not in self._answer:
                    rivals.append(self._rival(likeliest, probs))
            if self.is_frame(word) and score < _CLEAR and not are_chosen:
                rivals = []
            winners = (rival for rival in rivals if rival.after > max(left, rival.before))
            winner = next(winners, None) if left < _MOST_LEFT * self.probability else None
            assert run.prompt is not None
            top = (likeliest, float(probs[likeliest]))
            yield Trial(word, text, run.prompt, logprobs[0], winner, top, score)

    def is_frame(self, word: Span) -> bool:
        """Whether it is a function word. In a source, even those have counterparts to be turned."""
        return self._vocabulary.is_function_word(word.text) and not word.in_source

    @property
    def says_little(self) -> bool:
        """Whether the answer is a word like "the", whose only rivals come of breaking the sentence."""
        is_alone = self._wrong is None and len(self._answer) == 1
        return is_alone and self._vocabulary.is_filler(self._answer[0])

    @property
    def suggestion(self) -> tuple[int, float] | None:
        """If the answer is the top token and says little, a content word that is not far behind."""
        top, *others = top_indices(self._probs, 10)
        if self._answer != [top] or not self.says_little:
            return None
        vocabulary = self._vocabulary
        others = [t for t in others if self._probs[t] >= _NOT_FAR * self.probability]
        content = (t for t in others if vocabulary.is_content(t) and len(vocabulary.text(t)) > 2)
        return next(((token, float(self._probs[token])) for token in content), None)

    def _could_rival(self, token: int) -> bool:
        """Whether it is like the answer, less likely, and not just another spelling."""
        vocabulary, answer = self._vocabulary, self._text
        text = vocabulary.text(token)
        is_content = is_word(answer) and not vocabulary.is_function_word(answer)
        return (
            (shape(text), text[:1] == " ")
            == (shape(answer.strip().split(" ")[0]), answer[:1] == " ")
            and (vocabulary.is_content(token) or not is_content)
            and text.lower() != answer.lower()
            and token not in self._answer
            and self._probs[token] < self.probability
        )

    def _rivals(self, probs: Floats, logprobs: Sequence[float]) -> list[Rival]:
        """The wrong answer that was given, or else the one of the answer's kind that gains most."""
        if self._wrong is not None:
            return [Rival(self._wrong, math.exp(self.logprobs[1]), math.exp(logprobs[1]))]
        if not self._kind:
            return []
        return [self._rival(self._kind[(probs - self._probs)[self._kind].argmax()], probs)]

    def _rival(self, token: int, probs: Floats) -> Rival:
        return Rival(token, float(self._probs[token]), float(probs[token]))

    def _score(self, probs: Floats, left: float, rival: Rival) -> float:
        """From 0 to 1: high if the answer's probability goes to the rival, and all else stays."""
        probability = max(self.probability, 1e-30)
        fall = max(0, 1 - left / probability)
        gain = min(1, max(0, rival.after - rival.before) / probability)
        old, new = (np.sqrt(np.delete(own, self._near)) for own in (self._probs, probs))
        lengths = np.linalg.norm(old) * np.linalg.norm(new)
        overlap = old @ new / lengths if lengths else 1  # of what is not of the answer's kind
        return float(fall * math.sqrt(gain) * min(1, rival.after / probs.max()) * overlap)

    def _interest(self, word: Span, text: str, rival: Rival) -> float:
        """A word's own inflection teaches less, as does a rival that only repeats the new word."""
        texts = (word.text, text, self._text, spelled(self._model, rival.ids))
        old, new, answer, other = (own.strip().lower() for own in texts)
        is_inflection = old.startswith(new) or new.startswith(old)
        return 0.5 if is_inflection or (other == new and answer != old) else 1

    def _softmax(self, logits: Floats) -> Floats:
        """Of the next token."""
        return np.asarray(Ops().softmax(np.atleast_2d(logits)[0])[: self._vocabulary.size])
