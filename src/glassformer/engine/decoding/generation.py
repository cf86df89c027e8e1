"""Draw a token, append it, run again: for any number of sequences at once."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypedDict

from ...core.weights import Floats
from ...support import checks
from ...support.errors import InputError
from ...support.foreign import is_list
from ...tokenizers.streaming import TextStream
from ..prompts.reader import PromptReader
from ..results import Completion, FinishCause, FinishReason, Piece
from ..running.batching import batches
from ..running.replaying import Replayer
from ..running.runner import Runner
from ..running.sequences import Prediction, TokenSequence
from ..traces.trace import Trace
from .drafting import Drafter
from .generation_config import Constraints, PartialText
from .sampling import Sampler, Sampling

_UNCONSTRAINED = Constraints()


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
    constraints: Constraints = _UNCONSTRAINED
    is_reply: bool = False  # to a chat's prompt
    is_continued: bool = False  # the reply starts from a prefilled beginning
    is_streamed: bool = True  # if not, only the last piece need have text
    stops: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_tokens", checks.whole("max_tokens", self.max_tokens, 0))
        if self.seed is not None:
            checks.whole("seed", self.seed, -(2**64), 2**64)
        stop = () if self.stop is None else self.stop
        stops = tuple(stop) if is_list(stop) else (stop,)
        if not all(isinstance(text, str) for text in stops):
            raise InputError(f"stop must be a string or a list of strings, not {self.stop!r}.")
        object.__setattr__(self, "stops", stops)

    def reach(self, prompt_length: int, context: int) -> int:
        """The most positions that the model will read at once. The last token drawn is not read."""
        return min(context, prompt_length + max(0, self.max_tokens - 1))


@dataclass
class PrefixCache:
    """A prefilled prompt, to be reused by other samples of it or by a chat's next turn."""

    sequence: TokenSequence | None = None
    prediction: Prediction | None = None  # after the prompt


class DecodeRequest:
    """One sequence being generated. A later `sample` of a prompt waits for the first's `prefix`.

    `on_prompt` is given each position of the prompt but the first, with the prediction of it.
    """

    def __init__(
        self,
        runner: Runner,
        reader: PromptReader,
        sequence: TokenSequence,
        settings: Generation,
        sample: int = 0,
        prefix: PrefixCache | None = None,
        make_trace: Callable[[list[int], TokenSequence], Trace] | None = None,
        on_prompt: Callable[[int, Prediction], object] | None = None,
    ) -> None:
        self.completion: Completion | None = None
        self.sequence = sequence  # holds only the ids that the model has been given so far
        self._ops, self._reader, self._settings = runner.ops, reader, settings
        self._prefix, self._on_prompt, self._make_trace = prefix, on_prompt, make_trace
        self.is_streamed = settings.is_streamed
        self._ids = list(sequence.ids)
        self._prompt_length = len(sequence)
        self._context = list(self._ids)  # those that the model is to see
        self._follows = prefix is not None and sample > 0
        seed = int.from_bytes(os.urandom(8)) if settings.seed is None else int(settings.seed)
        self._sampler = Sampler(seed, sample, [*sequence.source.ids, *self._ids])
        self._is_constrained = settings.constraints != _UNCONSTRAINED
        self._drafter: Drafter | None = None
        special = reader.special_ids
        self._ends = special.ends
        if settings.is_reply:
            self._ends = special.chat_ends.union(reader.require_chat().end_of_turn)
        self._start = self._ids[:1] if self._ids[0] == special.start else []  # which a slide keeps
        begins_text = (settings.is_reply and not settings.is_continued) or self._ids == self._start
        self._text = TextStream(settings.stops, begins_text and reader.tokenizer._hides_space)
        self._pieces: list[str] = []
        self._unwritten: list[int] = []  # drawn, and not yet turned into text
        self._logprobs: list[float] = []
        if prefix and prefix.sequence and not self._follows:
            sequence.start_from(prefix.sequence)
        del sequence.ids[sequence.position :]
        if settings.max_tokens == 0 and not on_prompt:
            self._finish("max_tokens")

    @property
    def unread(self) -> int:
        """How many tokens the model must read before the next draw."""
        return 0 if self._follows else len(self._context) - self.sequence.position

    @property
    def has_begun(self) -> bool:
        return bool(self._logprobs)

    def feed(self, count: int) -> int:
        """Give the sequence that many of the unread tokens. Returns how many predictions it wants."""
        del self.sequence.ids[self.sequence.position :]  # in case a pass failed
        start = len(self.sequence)
        is_last = count == self.unread
        self.sequence.ids += self._context[start : start + count]
        return count if self._on_prompt and not self.has_begun else int(is_last)

    def receive(self, predictions: Iterator[Prediction], count: int) -> Prediction | None:
        """Take what `feed` asked for. Returns the prediction to draw from, once there is one."""
        end, prediction = len(self.sequence), None
        for position, prediction in enumerate(islice(predictions, count), end - count + 1):
            if self._on_prompt and position < self._prompt_length and not self.has_begun:
                self._on_prompt(position, prediction)
        if self.unread or prediction is None:
            return None
        if self._prefix:
            self._prefix.sequence = self.sequence
            self._prefix.prediction = prediction._replace(logits=prediction.logits.copy())
            self._prefix = None
        return prediction

    def follow(self) -> Prediction | None:
        """For a later sample: the first one's prediction, once that has read the prompt."""
        prefix = self._prefix
        if not self._follows or prefix is None or prefix.sequence is None:
            return None
        self.sequence.ids += self._ids
        self.sequence.start_from(prefix.sequence, self._prompt_length)
        self._follows, self._prefix = False, None
        return prefix.prediction

    def probabilities(self, prediction: Prediction, guessed: Sequence[int] = ()) -> Floats:
        """What the next token is drawn from, or would be after those `guessed` tokens."""
        sampling, constraints = self._settings.sampling, self._settings.constraints
        logits = prediction.checked(self.sequence.edits).logits
        logits = logits[: self._reader.tokenizer.vocab_size]  # without the padding rows
        ids = [*self._ids, *guessed] if guessed else self._ids
        generated = len(ids) - self._prompt_length
        logits = sampling.adjusted(constraints.biased(logits, ids), ids, generated)
        if self._is_constrained:
            source = self.sequence.source.ids or ids[: self._prompt_length]
            is_last = self._length_limit(generated + 1) is not None
            forced = len(self._reader.decoder_prefix[1:])
            text = PartialText(ids, generated, forced, source, self._ends, is_last)
            logits = constraints.masked(logits, text)
        return sampling.distribution(logits, self._ops)

    def advance(self, prediction: Prediction) -> Piece:
        """Draw one token."""
        if self._settings.max_tokens == 0:
            self._finish("max_tokens")
            return make_piece("", [], [], self.completion)
        token = self._sampler.draw(self.probabilities(prediction))
        self._sampler.append(token)
        self._ids.append(token)
        self._context.append(token)
        self._logprobs.append(prediction.logprob(token))

        cause = self._length_limit(len(self._logprobs))
        if token not in self._ends or self._settings.ignore_eos:
            self._unwritten.append(token)
        elif not (cause and self._settings.constraints.forced_ends):
            cause = "end_of_text"
        is_needed = cause or self._settings.is_streamed or self._settings.stops
        text = self._write(final=cause is not None) if is_needed else ""
        if self._text.stopped:
            cause = "stop_string"
        context = self._reader.config.context
        if cause:
            self._finish(cause)
        elif len(self._context) > context:
            self._context = (self._start + self._ids[-((context + 1) // 2) :])[-context:]
            self._restart()
        elif self.sequence.cache.transient or not self.sequence.is_causal:
            self._restart()
        return make_piece(text, [token], self._logprobs[-1:], self.completion)

    def predict_alone(self, replayer: Replayer) -> Prediction | None:
        """Reads the last token drawn by the replayer's short way, if there is one."""
        sequence = self.sequence
        if not (replayer.may_replay and self.has_begun and self.unread == 1):
            return None
        if not self._drafter:
            if not (read := replayer.reader(sequence)):
                return None
            self._drafter = Drafter(replayer.runner, sequence, read, self.is_streamed)
        token, to_draw = self._context[-1], self._settings.max_tokens - len(self._logprobs)
        prediction = self._drafter.predict(token, to_draw, self._guess)
        sequence.ids[sequence.position :] = [token]
        sequence.position += 1
        return prediction

    def _guess(self, prediction: Prediction, guessed: Sequence[int]) -> int | None:
        """The token that would be drawn, unless the text would end with it."""
        token = self._sampler.draw(self.probabilities(prediction, guessed), guessed)
        return token if token not in self._ends or self._settings.ignore_eos else None

    def _write(self, *, final: bool) -> str:
        data = b"".join(map(self._reader.tokenizer.token_bytes, self._unwritten))
        self._unwritten.clear()
        self._pieces.append(self._text.push(data, final=final))
        return self._pieces[-1]

    def _length_limit(self, generated: int) -> FinishCause | None:
        """The limit that ends the text once it has that many new tokens, if any."""
        if generated == self._settings.max_tokens:
            return "max_tokens"
        is_full = self._prompt_length + generated > self._reader.config.context
        return "context" if is_full and not self._settings.slide else None

    def _finish(self, cause: FinishCause) -> None:
        new = self._ids[self._prompt_length :]
        trace = None
        if self._make_trace and new:
            trace = self._make_trace(self._ids[:-1], self.sequence)
        text = "".join(self._pieces)
        reason: FinishReason = "stop" if cause in ("end_of_text", "stop_string") else "length"
        self.completion = Completion(text, new, self._logprobs, reason, cause, trace)
        self._prefix = None
        self._restart()

    def _restart(self) -> None:
        """Lets go of the KV cache."""
        self.sequence, self._drafter = self.sequence.restarted([]), None


def make_piece(
    text: str, ids: list[int], logprobs: list[float], completion: Completion | None
) -> Piece:
    piece = Piece(text)
    piece.ids, piece.logprobs, piece.completion = ids, logprobs, completion
    return piece


def step(
    replayer: Replayer, quotas: Mapping[DecodeRequest, int]
) -> list[tuple[DecodeRequest, Prediction]]:
    """One pass, over that many of each request's unread tokens. Returns those that can now draw.

    If it fails, no request has moved, and any of them may be tried again.
    """
    if len(quotas) == 1:
        ((request, count),) = quotas.items()
        if count and (alone := request.predict_alone(replayer)):
            return [(request, alone)]
    positions = {request.sequence: request.sequence.position for request in quotas}
    wanted = {request: request.feed(count) for request, count in quotas.items() if count}
    ready: dict[DecodeRequest, Prediction | None] = {}
    try:
        if wanted:
            predictions = replayer.predict([own.sequence for own in wanted], list(wanted.values()))
            ready = {own: own.receive(predictions, count) for own, count in wanted.items()}
    except Exception:
        for sequence, position in positions.items():
            sequence.position = position
        raise
    ready |= {request: request.follow() for request in quotas if request not in wanted}
    return [(request, prediction) for request in quotas if (prediction := ready[request])]


def _grouped_by_prompt(requests: Iterable[DecodeRequest]) -> list[DecodeRequest]:
    """The same requests, with each prompt's samples adjacent, so that its KV cache is freed early."""
    groups: dict[int, list[DecodeRequest]] = {}
    for request in requests:
        groups.setdefault(id(request._prefix or request), []).append(request)
    return [request for group in groups.values() for request in group]


def generate(runner: Runner, requests: Iterable[DecodeRequest], batch_size: int) -> Iterator[Piece]:
    """Continuous batching: a waiting request takes the place of each one that ends."""
    waiting = deque(request for request in _grouped_by_prompt(requests) if not request.completion)
    running: list[DecodeRequest] = []
    replayer = Replayer(runner)
    while waiting or running:
        if waiting:
            candidates = islice(waiting, batch_size - len(running))
            admitted = next(batches(candidates, lambda request: request.unread), [])
            running += [waiting.popleft() for _ in admitted]
        for request, prediction in step(replayer, {request: request.unread for request in running}):
            yield request.advance(prediction)
            if request.is_streamed:
                replayer.still_replays()
        running = [request for request in running if request.completion is None]
