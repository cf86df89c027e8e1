"""The one thread that runs the model, for all requests at once as a continuous batch."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..core.cache import Cache
from ..core.errors import GlassformerError, InputError
from ..core.run import Segment
from ..engine.generation import Batch, Job, Prefill
from ..engine.model import Model
from ..engine.network import ROWS_PER_PASS, Prediction
from ..engine.results import FinishReason, top_indices
from ..text.display import quantity
from .orders import Order, Prompted

_LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity


class UnavailableError(GlassformerError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Scored(NamedTuple):
    id: int
    logprob: float | None  # None with nothing before it
    top: list[tuple[int, float]]


class Step(NamedTuple):
    """Some progress of one choice: its echoed prompt, or one new token."""

    choice: int
    text: str
    tokens: list[Scored]  # if log-probabilities are wanted
    generated: int
    finish_reason: FinishReason | None


@dataclass(eq=False)
class Ticket:
    """An order in the worker's hands. `deliver` is called on the worker's thread."""

    order: Order
    deliver: Callable[[Step | Exception], None]
    is_cancelled: bool = False


@dataclass(eq=False)
class _Choice:
    ticket: Ticket
    index: int
    prompt: Prompted
    prefill: Prefill  # these two are shared by the samples of a prompt
    echoed: list[Scored] = field(default_factory=list)


@dataclass(frozen=True)
class Limits:
    batch_size: int  # sequences that run at once
    queue: int  # sequences that may wait
    memory: int  # bytes, for the caches of those that run


class Worker:
    def __init__(self, model: Model, limits: Limits) -> None:
        self._model, self._limits = model, limits
        self._batch = Batch(model._network, limits.batch_size)
        self._running: dict[Job, _Choice] = {}
        self._queue = deque[_Choice]()
        self._changed = threading.Condition()  # guards the queue; all else is the thread's alone
        self._deadline = math.inf
        self._thread = threading.Thread(target=self._serve, name="glassformer", daemon=True)
        self._thread.start()

    @property
    def load(self) -> dict[str, int]:
        return {"running": len(self._running), "waiting": len(self._queue)}

    def check_room(self, size: int = 1) -> None:
        if self._deadline < math.inf:
            raise UnavailableError(503, "The server is shutting down.")
        free = self._limits.queue + self._limits.batch_size - sum(self.load.values())
        if size > free:
            raise UnavailableError(
                429, f"The server's queue has no room for {size} more. Try again shortly."
            )

    def submit(self, ticket: Ticket) -> None:
        order, limits = ticket.order, self._limits
        if (most := max(prompt.memory for prompt in order.prompts)) > limits.memory:
            raise UnavailableError(
                503,
                f"This request needs {quantity(most, 'B')} of cache, and the server has "
                f"{quantity(limits.memory, 'B')}. Lower max_tokens, or shorten the prompt.",
            )
        if order.size > limits.queue + limits.batch_size:
            raise InputError(
                f"This server holds at most {limits.queue + limits.batch_size} choices at once."
            )
        with self._changed:
            self.check_room(order.size)
            for number, prompt in enumerate(order.prompts):
                prefill, echoed, first = Prefill(), list[Scored](), number * order.samples
                self._queue += (
                    _Choice(ticket, first + i, prompt, prefill, echoed)
                    for i in range(order.samples)
                )
            self._changed.notify()

    def cancel(self, ticket: Ticket) -> None:
        with self._changed:
            ticket.is_cancelled = True
            self._queue = deque(choice for choice in self._queue if choice.ticket is not ticket)

    def stop(self, grace: float) -> None:
        """Take no more orders, and fail those that are unfinished after `grace` seconds."""
        with self._changed:
            self._deadline = min(self._deadline, time.monotonic() + grace)
            self._changed.notify()

    def join(self) -> None:
        self._thread.join()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._queue or self._running or self._deadline < math.inf
                )
                is_idle = not (self._queue or self._running)
                if self._deadline < (math.inf if is_idle else time.monotonic()):
                    for choice in [*self._queue, *self._running.values()]:
                        self._fail(
                            choice.ticket, UnavailableError(503, "The server is shutting down.")
                        )
                    return
            try:
                with np.errstate(all="ignore"):  # an edit that overflows is reported to its sender
                    self._admit()
                    self._step()
            except Exception as error:  # the thread outlives any one pass
                for choice in self._running.values():
                    self._fail(choice.ticket, error)
            self._retire()

    def _admit(self) -> None:
        """In order of arrival, and only a pass's worth at a time, so that streams keep moving."""
        rows = 0
        while rows < ROWS_PER_PASS and (choice := self._next_that_fits()):
            try:
                rows += self._start(choice)
            except Exception as error:
                self._fail(choice.ticket, error)

    def _next_that_fits(self) -> _Choice | None:
        free = self._limits.memory - sum(choice.prompt.memory for choice in self._running.values())
        with self._changed:
            has_slot = self._queue and len(self._running) < self._limits.batch_size
            return (
                self._queue.popleft() if has_slot and self._queue[0].prompt.memory <= free else None
            )

    def _start(self, choice: _Choice) -> int:
        """Returns the rows that its prompt takes."""
        order, prompt, sample = (
            choice.ticket.order,
            choice.prompt,
            choice.index % choice.ticket.order.samples,
        )
        if order.echo and order.alternatives is not None and sample == 0:
            choice.echoed += self._score_prompt(choice, order.alternatives)
        job = Job(
            prompt.ids,
            order.settings,
            self._model._reader,
            prompt.probe,
            sample=sample,
            prefill=choice.prefill,
        )
        if order.echo or job.completion:
            reason = job.completion.finish_reason if job.completion else None
            choice.ticket.deliver(
                Step(choice.index, prompt.text if order.echo else "", choice.echoed, 0, reason)
            )
        if not job.completion:
            self._batch.add(job)
            self._running[job] = choice
        choice.prefill = Prefill()  # the job lets go of the shared one when it can
        return len(prompt.ids) if sample == 0 else 1

    def _score_prompt(self, choice: _Choice, alternatives: int) -> Iterator[Scored]:
        """The pass also serves as the prompt's prefill."""
        network, ids = self._model._network, choice.prompt.ids
        cache = Cache(len(ids), transient=choice.ticket.order.settings.max_tokens == 0)
        x, tails = network.residuals([Segment(ids, 0, cache, choice.prompt.probe)], [len(ids)])
        yield Scored(ids[0], None, [])
        for rows, logits in network.logit_blocks(x, tails):
            predictions = network.predictions(logits)
            for token, prediction in zip(ids[1:][rows], predictions, strict=False):
                yield _scored(token, prediction, alternatives)
        last, normalizer = predictions[-1]
        choice.prefill.cache, choice.prefill.prediction = cache, (last.copy(), normalizer)

    def _step(self) -> None:
        for job, prediction in self._batch.predict():
            choice = self._running[job]
            ticket, alternatives = choice.ticket, choice.ticket.order.alternatives
            try:
                piece = job.advance(prediction, self._model._network.ops)
                tokens = (
                    []
                    if alternatives is None
                    else [_scored(piece.ids[0], prediction, alternatives)]
                )
                ticket.deliver(Step(choice.index, piece.text, tokens, 1, piece.finish_reason))
            except GlassformerError as error:
                self._fail(ticket, error)

    def _retire(self) -> None:
        for job, choice in list(self._running.items()):
            if job.completion or choice.ticket.is_cancelled:
                self._batch.remove(job)
                del self._running[job]

    def _fail(self, ticket: Ticket, error: Exception) -> None:
        if isinstance(error, MemoryError):
            error = UnavailableError(503, "The server is out of memory. Try again shortly.")
        if not ticket.is_cancelled:
            if not isinstance(error, GlassformerError):
                logging.getLogger(__name__).error("A request failed.", exc_info=error)
            self.cancel(ticket)
            ticket.deliver(error.with_traceback(None))


def _scored(token: int, prediction: Prediction, alternatives: int) -> Scored:
    logits, normalizer = prediction
    if not math.isfinite(normalizer):
        raise InputError("The model's logits are not finite numbers: an edit is too large.")

    def logprob(token: int) -> float:
        return max(_LEAST_LOGPROB, float(logits[token] - normalizer))

    return Scored(
        token, logprob(token), [(i, logprob(i)) for i in top_indices(logits, alternatives)]
    )
