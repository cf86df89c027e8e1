"""Draw a token, append it, run again: for any number of sequences at once."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from ..core import checks
from ..core.cache import Cache
from ..core.errors import InputError
from ..core.ops import Ops
from ..core.probe import Probe
from ..core.run import Segment
from ..text.streaming import TextStream
from .network import ROWS_PER_PASS, Network, Prediction
from .prompts import PromptReader
from .results import REASONS, Completion, FinishCause, Piece
from .sampling import Dice, Sampling
from .trace import Trace


class GenerationOptions(TypedDict, total=False):
    max_tokens: int
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool  # go on through the end-of-text token
    cache: bool  # False recomputes every step from scratch
    slide: bool  # at the context's end, forget its older half and go on


@dataclass(frozen=True)
class Generation:
    sampling: Sampling
    max_tokens: int = 40
    seed: int | None = None
    stop: str | Sequence[str] | None = None
    ignore_eos: bool = False
    cache: bool = True
    slide: bool = False
    stops: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        checks.whole("max_tokens", self.max_tokens, 0)
        if self.seed is not None:
            checks.whole("seed", self.seed, -(2**64), 2**64)
        stop = () if self.stop is None else self.stop
        stops = tuple(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else (stop,)
        if not all(isinstance(text, str) for text in stops):
            raise InputError(f"stop must be a string or a list of strings, not {self.stop!r}.")
        object.__setattr__(self, "stops", stops)

    def reach(self, prompt_length: int, context: int) -> int:
        """The most positions that the model will read at once. The last token drawn is not read."""
        return min(context, prompt_length + max(0, self.max_tokens - 1))


@dataclass
class Prefill:
    """The pass over a prompt, which several samples of it share."""

    cache: Cache | None = None
    prediction: Prediction | None = None


@dataclass
class History:
    """What an earlier job has read. A later one takes as much of it as begins its own prompt."""

    ids: Sequence[int] = ()
    cache: Cache | None = None

    def shared(self, prompt: Sequence[int]) -> int:
        """Never the whole prompt, whose last position must be read for its logits."""
        pairs = list(zip(self.ids, prompt[:-1], strict=False))
        return next((i for i, (a, b) in enumerate(pairs) if a != b), len(pairs))


class Job:
    """One sequence being generated."""

    def __init__(
        self,
        prompt: Sequence[int],
        settings: Generation,
        reader: PromptReader,
        probe: Probe | None = None,
        *,
        sample: int = 0,
        prefill: Prefill | None = None,
        history: History | None = None,
        make_trace: Callable[[list[int], Probe], Trace] | None = None,
    ) -> None:
        self.completion: Completion | None = None
        self._settings, self._reader, self._probe = settings, reader, probe
        self._prefill, self._make_trace = prefill, make_trace
        self._ids, self._prompt_length = list(prompt), len(prompt)
        self._window = 0  # where in the ids the model's context begins
        self._cached = 0  # how many positions of the context are in the cache
        self._cache: Cache | None = None
        self._capacity = settings.reach(len(prompt), reader.config.context)
        seed = int.from_bytes(os.urandom(8)) if settings.seed is None else int(settings.seed)
        self._dice, self._text = Dice(seed, sample, prompt), TextStream(settings.stops)
        self._pieces: list[str] = []
        self._logprobs: list[float] = []
        self._history = history
        if history and history.cache:
            self._cached = history.shared(prompt)
            self._cache = history.cache.fork(self._cached, self._capacity)
        if settings.max_tokens == 0:
            self._finish("max_tokens")

    @property
    def unread(self) -> int:
        """How many rows its next pass will have."""
        shares = self._prefill and self._prefill.cache
        return 0 if shares else len(self._ids) - self._window - self._cached

    def segment(self) -> Segment | None:
        """What the model must read before the next draw; None if another sample has read it."""
        if self._prefill and self._prefill.cache:
            self._cache = self._prefill.cache.fork(self._prompt_length, self._capacity)
            self._cached = self._prompt_length
            return None
        context = self._reader.config.context
        if len(self._ids) - self._window > context:
            self._window, self._cache = len(self._ids) - (context + 1) // 2, None
        if self._cache is None or not self._settings.cache:
            self._cache, self._cached = Cache(self._capacity, transient=not self._settings.cache), 0
        if self._prefill:
            self._prefill.cache = self._cache
        ids, position = self._ids[self._window + self._cached :], self._cached
        self._cached += len(ids) if self._settings.cache else 0
        return Segment(ids, position, self._cache, self._probe)

    def receive(self, prediction: Prediction | None) -> Prediction:
        """Take the model's answer to `segment`, or if there was none, the shared one."""
        if prediction and self._cache:
            self._cache.detach()
            if self._history:
                self._history.ids, self._history.cache = self._ids[self._window :], self._cache
        if self._prefill:
            prediction = self._prefill.prediction = prediction or self._prefill.prediction
            self._prefill = None
        assert prediction is not None
        return prediction

    def advance(self, prediction: Prediction, ops: Ops) -> Piece:
        """Draw one token."""
        logits, normalizer = prediction
        settings, tokenizer = self._settings, self._reader.tokenizer
        real = logits[: tokenizer.vocab_size]  # without the head's padding rows
        probs = settings.sampling.probabilities(real, self._ids, ops, len(self._logprobs))
        token = self._dice.draw(probs)
        self._ids.append(token)
        self._logprobs.append(float(logits[token] - normalizer))

        cause = self._limit_reached(token)
        data = b"" if cause == "end_of_text" else tokenizer.token_bytes(token)
        self._pieces.append(self._text.push(data, final=cause is not None))
        if cause := "stop_string" if self._text.stopped else cause:
            self._finish(cause)
        return make_piece(self._pieces[-1], [token], self._logprobs[-1:], self.completion)

    def _limit_reached(self, token: int) -> FinishCause | None:
        if token in self._reader.special_ids.ends and not self._settings.ignore_eos:
            return "end_of_text"
        if len(self._logprobs) == self._settings.max_tokens:
            return "max_tokens"
        if len(self._ids) > self._reader.config.context and not self._settings.slide:
            return "context"
        return None

    def _finish(self, cause: FinishCause) -> None:
        new, trace = self._ids[self._prompt_length :], None
        if self._make_trace and self._probe and new:
            trace = self._make_trace(self._ids[:-1], self._probe)
        text = "".join(self._pieces)
        self.completion = Completion(text, new, self._logprobs, REASONS[cause], cause, trace)
        self._cache = self._probe = None


def make_piece(
    text: str, ids: list[int], logprobs: list[float], completion: Completion | None
) -> Piece:
    piece = Piece(text)
    piece.ids, piece.logprobs, piece.completion = ids, logprobs, completion
    return piece


class Batch:
    """Jobs that advance together, one pass a step. They may join and leave between steps."""

    def __init__(self, network: Network, size: int) -> None:
        self._network, self._size = network, size
        self._waiting: deque[Job] = deque()
        self._running: list[Job] = []

    def __len__(self) -> int:
        return len(self._waiting) + sum(job.completion is None for job in self._running)

    def add(self, job: Job) -> None:
        if job.completion is None:
            self._waiting.append(job)

    def remove(self, job: Job) -> None:
        for jobs in (self._waiting, self._running):
            if job in jobs:
                jobs.remove(job)

    def predict(self) -> list[tuple[Job, Prediction]]:
        """One pass for the running jobs, and for those that there is room to let in.

        The caller then advances each of them, or removes it.
        """
        segments = {job: job.segment() for job in self._running if job.completion is None}
        rows = 0
        while self._waiting and len(segments) < self._size:
            if rows and rows + self._waiting[0].unread > ROWS_PER_PASS:
                break
            job = self._waiting.popleft()
            rows += job.unread
            segments[job] = job.segment()
        predictions = self._predict({job: s for job, s in segments.items() if s})
        self._running = list(segments)
        return [(job, job.receive(predictions.get(job))) for job in segments]

    def _predict(self, segments: dict[Job, Segment]) -> dict[Job, Prediction]:
        if not segments:
            return {}
        logits = self._network.next_logits(list(segments.values()))
        return dict(zip(segments, self._network.predictions(logits), strict=True))
