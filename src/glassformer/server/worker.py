"""The one thread that runs the model, for all requests at once as a continuous batch."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.errors import GlassformerError, InputError
from ..engine.generation import Job, PrefixCache, step
from ..engine.model import Model, reader_of, runner_of
from ..engine.results import FinishReason, top_indices
from ..engine.runner import ROWS_PER_PASS
from ..engine.sequences import Prediction
from ..text.display import quantity
from .requests import GenerationRequest, PreparedPrompt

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
class Submission:
    """A request in the worker's hands. `deliver` is called on the worker's thread."""

    request: GenerationRequest
    deliver: Callable[[Step | Exception], None]
    is_cancelled: bool = False


@dataclass(eq=False)
class _Choice:
    submission: Submission
    index: int
    prompt: PreparedPrompt
    prefix: PrefixCache | None  # these two are shared by the samples of a prompt
    echoed: list[Scored]


@dataclass(frozen=True)
class Limits:
    batch_size: int  # sequences that run at once
    queue: int  # sequences that may wait
    memory: int  # bytes, for the caches of those that run


class Worker:
    def __init__(self, model: Model, limits: Limits) -> None:
        self._runner = runner_of(model)
        self._reader = reader_of(model)
        self._limits = limits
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

    def submit(self, submission: Submission) -> None:
        request, limits = submission.request, self._limits
        if (most := max(prompt.memory for prompt in request.prompts)) > limits.memory:
            raise UnavailableError(
                503,
                f"This request needs {quantity(most, 'B')} of cache, and the server has "
                f"{quantity(limits.memory, 'B')}. Lower max_tokens, or shorten the prompt.",
            )
        if request.size > limits.queue + limits.batch_size:
            raise InputError(
                f"This server holds at most {limits.queue + limits.batch_size} choices at once."
            )
        with self._changed:
            self.check_room(request.size)
            for number, prompt in enumerate(request.prompts):
                prefix = PrefixCache()
                echoed = [Scored(prompt.ids[0], None, [])]
                indices = range(number * request.samples, (number + 1) * request.samples)
                self._queue += (_Choice(submission, i, prompt, prefix, echoed) for i in indices)
            self._changed.notify()

    def cancel(self, submission: Submission) -> None:
        with self._changed:
            submission.is_cancelled = True
            self._queue = deque(c for c in self._queue if c.submission is not submission)

    def stop(self, grace: float) -> None:
        """Take no more requests, and fail those that are unfinished after `grace` seconds."""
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
                        stopped = UnavailableError(503, "The server is shutting down.")
                        self._fail(choice.submission, stopped)
                    return
            try:
                with np.errstate(all="ignore"):  # an edit that overflows is reported to its sender
                    self._admit()
                    self._step()
            except Exception as error:  # the thread outlives any one pass
                for choice in self._running.values():
                    self._fail(choice.submission, error)
            self._retire()

    def _admit(self) -> None:
        """In order of arrival, and only a pass's worth at a time, so that streams keep moving."""
        rows = 0
        while rows < ROWS_PER_PASS and (choice := self._next_that_fits()):
            try:
                rows += self._start(choice)
            except Exception as error:
                self._fail(choice.submission, error)

    def _next_that_fits(self) -> _Choice | None:
        free = self._limits.memory - sum(choice.prompt.memory for choice in self._running.values())
        with self._changed:
            has_slot = self._queue and len(self._running) < self._limits.batch_size
            fits = has_slot and self._queue[0].prompt.memory <= free
            return self._queue.popleft() if fits else None

    def _start(self, choice: _Choice) -> int:
        """Returns the rows that its prompt takes."""
        request, prompt = choice.submission.request, choice.prompt
        sample = choice.index % request.samples

        def note(token: int, prediction: Prediction) -> None:
            if sample == 0:
                choice.echoed.append(_scored(token, prediction, request.alternatives or 0))

        job = Job(
            self._runner,
            self._reader,
            prompt.sequence.restarted(prompt.ids),
            request.settings,
            sample=sample,
            prefix=choice.prefix,
            on_prompt=note if request.echo and request.alternatives is not None else None,
        )
        choice.prefix = None  # the job lets go of it when it can
        self._running[job] = choice
        if job.completion:
            self._echo(choice, job.completion.finish_reason)
        return job.unread + 1

    def _step(self) -> None:
        quotas = {job: job.unread for job in self._running if not job.completion}
        for job, prediction in step(self._runner, quotas):
            choice = self._running[job]
            try:
                self._draw(job, prediction, choice)
            except GlassformerError as error:
                self._fail(choice.submission, error)

    def _draw(self, job: Job, prediction: Prediction, choice: _Choice) -> None:
        request, is_first = choice.submission.request, not job.has_begun
        piece = job.advance(prediction)
        if not piece.ids or (is_first and request.echo):
            self._echo(choice, None if piece.ids else piece.finish_reason)
        for token in piece.ids:
            wanted = request.alternatives
            tokens = [] if wanted is None else [_scored(token, prediction, wanted)]
            drawn = Step(choice.index, piece.text, tokens, 1, piece.finish_reason)
            choice.submission.deliver(drawn)

    def _echo(self, choice: _Choice, reason: FinishReason | None) -> None:
        is_echoed = choice.submission.request.echo
        text, tokens = (choice.prompt.text, choice.echoed) if is_echoed else ("", [])
        choice.submission.deliver(Step(choice.index, text, tokens, 0, reason))

    def _retire(self) -> None:
        for job, choice in list(self._running.items()):
            if job.completion or choice.submission.is_cancelled:
                del self._running[job]

    def _fail(self, submission: Submission, error: Exception) -> None:
        if isinstance(error, MemoryError):
            error = UnavailableError(503, "The server is out of memory. Try again shortly.")
        if not submission.is_cancelled:
            if not isinstance(error, GlassformerError):
                logging.getLogger(__name__).error("A request failed.", exc_info=error)
            self.cancel(submission)
            submission.deliver(error.with_traceback(None))


def _scored(token: int, prediction: Prediction, alternatives: int) -> Scored:
    ids = [token, *top_indices(prediction.checked().logits, alternatives)]
    (_, own), *top = ((i, max(_LEAST_LOGPROB, prediction.logprob(i))) for i in ids)
    return Scored(token, own, top)
