"""Beam search: keep the few likeliest texts at each step. Its scores and ties are transformers'."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple, TypedDict, cast

import numpy as np

from ...core.config import Settings, cache_bytes_per_token
from ...core.edits import Apply, Edit
from ...core.marks import EncodedPrompt
from ...support import checks
from ...support.errors import InputError
from ...tokenizers.streaming import TextStream
from ..prompts.reader import PromptReader
from ..results import Completion, FinishCause
from ..running.memory import refuse_beyond_memory
from ..running.replaying import Replayer
from ..running.runner import Runner
from ..running.sequences import Prediction, TokenSequence
from .generation_config import Constraints, PartialText
from .sampling import Sampling, SamplingOptions, checked_sampling

MOST_BEAMS = 64
_MOST_MEMORY = 2_000_000_000  # bytes, for the searches that run at once. More are no faster


class BeamOptions(TypedDict, total=False):
    beams: int | None
    length_penalty: float
    early_stopping: bool | Literal["never"]


@dataclass(frozen=True)
class BeamRules:
    beams: int
    max_tokens: int
    length_penalty: float  # a whole text's score is divided by its length to this power
    early_stopping: bool | Literal["never"]
    sampling: Sampling  # for its penalties and biases
    constraints: Constraints
    renormalizes: bool  # after the penalties and bans

    @staticmethod
    def of(reader: PromptReader, own: Settings, options: Mapping[str, Any]) -> "BeamRules":
        """From options that have the checkpoint's `own` defaults filled in."""
        penalty = options.get("length_penalty", own.get("length_penalty", 1))
        stopping = options.get("early_stopping", own.get("early_stopping", False))
        if stopping not in (True, False, "never"):
            raise InputError(f"early_stopping is True, False or 'never', not {stopping!r:.60}.")
        return BeamRules(
            beams=checks.whole("beams", options["beams"], 1, MOST_BEAMS),
            max_tokens=checks.whole("max_tokens", options["max_tokens"], 1),
            length_penalty=checks.number("length_penalty", penalty, -10, 10),
            early_stopping=stopping,
            sampling=checked_sampling(reader, cast("SamplingOptions", options)),
            constraints=Constraints.of(own, reader.special_ids.ends),
            renormalizes=own.flag("renormalize_logits", False),
        )


class Beam(NamedTuple):
    ids: tuple[int, ...]  # after the prompt
    logprobs: tuple[float, ...]  # the model's own
    score: float  # their sum, after any penalties


class Search:
    """One prompt's search. `sequences` has the KV cache of each of the `live` beams."""

    def __init__(
        self,
        runner: Runner,
        reader: PromptReader,
        ids: EncodedPrompt,
        edits: Sequence[Edit],
        rules: BeamRules,
    ) -> None:
        self._limit = min(rules.max_tokens, reader.config.context + 1 - len(ids))
        reach = len(ids) + self._limit - 1
        # Beams that share their edits' state could not each read their own earlier taps.
        self._keeps_cache = runner.sequence(ids, edits, reach=reach).is_causal and not any(
            isinstance(edit, Apply) and (edit.reads or not edit.per_position) for edit in edits
        )
        self._start = partial(
            runner.sequence, ids, edits, reach=reach, keep_cache=self._keeps_cache
        )
        sequence = self._start()
        positions = rules.beams * reach + len(sequence.source.ids)
        self.memory = positions * cache_bytes_per_token(runner.config)  # at its longest
        self._ops, self._reader, self._rules = runner.ops, reader, rules
        self._prompt, self._ends = list(sequence.ids), reader.special_ids.ends
        self._forced = len(reader.decoder_prefix[1:])  # they count towards the length
        is_biased = rules.sampling != Sampling() or bool(rules.constraints.sequence_bias)
        self._is_rescored = is_biased or rules.renormalizes
        self.sequences, self.live = [sequence], [Beam((), (), 0.0)]
        self.history: list[list[Beam]] = []  # the live beams after each step
        self.finished: list[Beam] = []  # the best first

    def advance(self, predictions: Iterable[Prediction]) -> None:
        """One step, given what follows each live beam."""
        count, length = self._rules.beams, len(self.live[0].ids) + 1
        parents: list[int] = []
        live: list[Beam] = []
        for rank, (parent, beam) in enumerate(self._candidates(predictions)):
            if beam.ids[-1] in self._ends or length == self._limit:
                if rank < count:
                    self.finished.append(beam)
            elif len(live) < count:
                parents.append(parent)
                live.append(beam)
        self.finished = sorted(self.finished, key=self.final_score, reverse=True)[:count]
        self.history.append(live)
        if not live or (len(self.finished) == count and not self._may_improve(live[0])):
            self.sequences, self.live = [], []
        else:
            self.sequences, self.live = self._continued(parents, live), live

    def final_score(self, beam: Beam, length: int | None = None) -> float:
        length = (length or len(beam.ids)) + self._forced
        return float(beam.score / length**self._rules.length_penalty)

    def completion(self) -> Completion:
        if not self.finished:
            raise InputError("The edits, biases and bans rule out every token.")
        ids, logprobs, _ = self.finished[0]
        is_cut = len(ids) == self._limit and (
            ids[-1] not in self._ends or self._rules.constraints.forced_ends
        )
        cause: FinishCause = "end_of_text"
        if is_cut:
            cause = "max_tokens" if self._limit == self._rules.max_tokens else "context"
        tokenizer = self._reader.tokenizer
        data = b"".join(tokenizer.token_bytes(token) for token in ids if token not in self._ends)
        begins_text = self._prompt == [self._reader.special_ids.start]
        text = TextStream((), begins_text and tokenizer._hides_space).push(data, final=True)
        return Completion(text, list(ids), list(logprobs), "length" if is_cut else "stop", cause)

    def _candidates(self, predictions: Iterable[Prediction]) -> list[tuple[int, Beam]]:
        """The best extensions, with their parents: enough to fill the beams whichever ones end."""
        count = self._rules.beams * max(2, 1 + len(self._ends))
        found = []
        for parent, prediction in enumerate(predictions):
            for token, score in self._best(prediction, self.sequences[parent], count):
                if score > -math.inf:
                    found.append((self.live[parent].score + score, parent, token, prediction))
        found.sort(key=lambda candidate: -candidate[0])
        extended = []
        for score, parent, token, prediction in found[:count]:
            ids, logprobs, _ = self.live[parent]
            extended.append(
                (parent, Beam((*ids, token), (*logprobs, prediction.logprob(token)), score))
            )
        return extended

    def _best(
        self, prediction: Prediction, sequence: TokenSequence, count: int
    ) -> Iterable[tuple[int, float]]:
        """Tokens by log-probability, after penalties and bans. A greedy search penalizes the logits."""
        rules, ids, generated = self._rules, sequence.ids, len(self.live[0].ids)
        scores = prediction.checked(sequence.edits).logits[: self._reader.tokenizer.vocab_size]
        shift = np.float32(prediction.normalizer if rules.beams > 1 else 0)
        source, is_last = sequence.source.ids or self._prompt, generated + 1 == self._limit
        if is_last or self._is_rescored:  # or else only the best few need the shift
            scores, shift = scores - shift, np.float32(0)
            scores = rules.sampling.adjusted(rules.constraints.biased(scores, ids), ids, generated)
        text = PartialText(ids, generated, self._forced, source, self._ends, is_last)
        scores = rules.constraints.masked(scores, text)
        if rules.renormalizes or rules.beams == 1:
            scores = self._ops.numpy(self._ops.log_softmax(self._ops.array(scores)))
        best = self._ops.top_indices(scores, count)
        return zip(best, (scores[best] - shift).tolist(), strict=True)

    def _may_improve(self, best: Beam) -> bool:
        """Whether a live beam may yet beat the worst finished one. Only "never" makes sure."""
        rules = self._rules
        if rules.early_stopping is True or rules.beams == 1:
            return False
        is_patient = rules.early_stopping == "never" and rules.length_penalty > 0
        hope = self.final_score(best, self._limit if is_patient else None)
        return hope > self.final_score(self.finished[-1])

    def _continued(self, parents: list[int], live: list[Beam]) -> list[TokenSequence]:
        """A beam's first child takes its KV cache. The others copy that into a dropped beam's."""
        if not self._keeps_cache:
            return [self._start(more=beam.ids) for beam in live]
        spares = (own for index, own in enumerate(self.sequences) if index not in parents)
        sequences = []
        for child, parent in enumerate(parents):
            sequence = self.sequences[parent]
            is_first = parents.index(parent) == child
            sequences.append(
                sequence if is_first else sequence.forked(self._ops, next(spares, None))
            )
        for sequence, beam in zip(sequences, live, strict=True):
            sequence.ids.append(beam.ids[-1])
        return sequences


def beam_search(runner: Runner, searches: Iterable[Search], batch_size: int) -> Iterator[Search]:
    """Runs the searches to their ends, in order, as many at once as `batch_size` and memory allow."""
    waiting, begun = iter(searches), deque[Search]()
    free = runner.ops.free_memory()
    budget = min(free / 2, _MOST_MEMORY)
    replayer = Replayer(runner)
    following = next(waiting, None)
    while True:
        running = [search for search in begun if search.live]
        # Prompts are read a few at a time, and one long search holds back only so many results.
        if len(running) <= 0.75 * batch_size and len(begun) < 8 * batch_size:
            while following and len(running) < batch_size:
                if running and sum(search.memory for search in [*running, following]) > budget:
                    break
                advice = "Use fewer beams or tokens."
                refuse_beyond_memory(following.memory, "This search's KV caches", advice, free)
                running.append(following)
                begun.append(following)
                following = next(waiting, None)
        if not begun:
            return
        if sequences := [sequence for search in running for sequence in search.sequences]:
            predictions = replayer.predict(sequences, [1] * len(sequences))
            for search in running:
                search.advance(islice(predictions, len(search.sequences)))
        while begun and not begun[0].live:
            yield begun.popleft()
