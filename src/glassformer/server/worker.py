"""The one thread that runs the model, for all requests at once as a continuous batch.

Requests take turns. Each pass has a token of every request, more of those that have several
choices while there is room, and a chunk of each unfinished prefill.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

import numpy as np

from ..display.text import quantity
from ..engine.decoding.generation import step
from ..engine.model import Model, runner_of
from ..engine.running.replaying import Replayer
from ..support.errors import GlassformerError, InputError, is_out_of_memory
from .choices import Choice, Step, choices_of
from .requests import MOST_PROMPT_ROWS, GenerationRequest

_PROMPT_ROWS_WHEN_SHARED = 32  # of one request in a pass, when others' tokens wait for that pass
_MEMORY_FOR_NEWCOMERS = 0.25  # the share of the cache that is reserved for new requests


class UnavailableError(GlassformerError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Submission:
    """A request and its waiting and running choices. `deliver` is called on the worker's thread."""

    def __init__(
        self, request: GenerationRequest, deliver: Callable[[Step | Exception], None]
    ) -> None:
        self.request, self.deliver = request, deliver
        self.waiting = choices_of(request)
        self.running: list[Choice] = []
        self.is_cancelled = False


@dataclass(frozen=True)
class Limits:
    batch_size: int  # sequences in one pass
    queue: int  # sequences that may wait
    memory: int  # bytes, for the caches of those that run


class Worker:
    def __init__(self, model: Model, limits: Limits) -> None:
        self._model, self._limits = model, limits
        self._replayer = Replayer(runner_of(model))
        self._capacity = limits.queue + limits.batch_size
        self._submissions: list[Submission] = []  # in order of arrival
        self._changed = threading.Condition()  # guards that list; all else is the thread's alone
        self._deadline = math.inf
        self._thread = threading.Thread(target=self._serve, name="glassformer", daemon=True)
        self._thread.start()

    @property
    def load(self) -> dict[str, int]:
        live = [submission for submission in self._submissions if not submission.is_cancelled]
        return {
            "running": sum(len(submission.running) for submission in self._submissions),
            "waiting": sum(len(submission.waiting) for submission in live),
        }

    def check_room(self, size: int = 1) -> None:
        if self._deadline < math.inf:
            raise UnavailableError(503, "The server is shutting down.")
        if size > self._capacity - sum(self.load.values()):
            raise UnavailableError(
                429, f"The server's queue has no room for {size} more. Try again shortly."
            )

    def submit(self, submission: Submission) -> None:
        request = submission.request
        limits = self._limits
        if (most := max(prompt.memory for prompt in request.prompts)) > limits.memory:
            raise UnavailableError(
                503,
                f"This request needs {quantity(most, 'B')} of cache, and the server has "
                f"{quantity(limits.memory, 'B')}. Lower max_tokens, or shorten the prompt.",
            )
        if request.size > self._capacity:
            raise InputError(f"This server holds at most {self._capacity} choices at once.")
        with self._changed:
            self.check_room(request.size)
            self._submissions = [*self._submissions, submission]
            self._changed.notify()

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
                self._submissions = [s for s in self._submissions if s.waiting or s.running]
                self._changed.wait_for(lambda: self._submissions or self._deadline < math.inf)
                submissions = self._submissions
            if self._deadline < (time.monotonic() if submissions else math.inf):
                for submission in submissions:
                    self._fail(submission, UnavailableError(503, "The server is shutting down."))
                return
            with np.errstate(all="ignore"):  # an edit that overflows is reported to its sender
                self._admit([s for s in submissions if not s.is_cancelled])
                self._pass(self._quotas([s for s in submissions if not s.is_cancelled]))
            for submission in submissions:
                submission.running = [c for c in submission.running if not c.is_finished]
                if submission.is_cancelled:
                    submission.running = []
                    submission.waiting.clear()

    def _admit(self, submissions: Sequence[Submission]) -> None:
        """Start one choice per request in order of arrival, then more for those with fewest."""
        limits = self._limits
        active = [s for s in submissions if s.running]
        free = limits.memory - sum(choice.prompt.memory for s in active for choice in s.running)
        for submission in submissions:
            if submission.waiting and not submission.running:
                if len(active) == limits.batch_size or submission.waiting[0].prompt.memory > free:
                    return
                free -= self._start(submission)
                active.append(submission)
        free -= int(limits.memory * _MEMORY_FOR_NEWCOMERS)
        for _ in range(limits.batch_size - sum(len(s.running) for s in active)):
            wanting = [s for s in active if s.waiting and s.waiting[0].prompt.memory <= free]
            if not wanting:
                return
            free -= self._start(min(wanting, key=lambda submission: len(submission.running)))

    def _start(self, submission: Submission) -> int:
        """Start the request's next choice, and return the bytes to reserve for it."""
        choice = submission.waiting.popleft()
        submission.running.append(choice)
        try:
            for first in choice.start(self._model):
                submission.deliver(first)
        except Exception as error:
            self._fail(submission, error)
        return choice.prompt.memory

    def _quotas(self, submissions: Sequence[Submission]) -> dict[Submission, dict[Choice, int]]:
        """The choices of the next pass, by request, with the rows that each is to read."""
        turns = zip_longest(
            *([(s, c) for c in s.running if not c.is_finished] for s in submissions)
        )
        in_turn = (pair for turn in turns for pair in turn if pair)
        is_alone = len(submissions) == 1 or self._replayer.runner.ops.device != "cpu"
        rows = dict.fromkeys(
            submissions, MOST_PROMPT_ROWS if is_alone else _PROMPT_ROWS_WHEN_SHARED
        )
        quotas: dict[Submission, dict[Choice, int]] = {}
        for submission, choice in islice(in_turn, self._limits.batch_size):
            count = choice.job.unread
            if not choice.job.has_begun and choice.job.sequence.is_causal:
                count = min(count, rows[submission])
                rows[submission] -= count
            quotas.setdefault(submission, {})[choice] = count
        return quotas

    def _pass(self, quotas: dict[Submission, dict[Choice, int]]) -> None:
        """Run one batch. If it fails, retry each request alone to isolate the faulty one."""
        jobs = {choice.job: count for own in quotas.values() for choice, count in own.items()}
        try:
            predictions = dict(step(self._replayer, jobs))
        except Exception as error:
            for submission, own in quotas.items():
                if len(quotas) == 1:
                    self._fail(submission, error)
                else:
                    self._pass({submission: own})
            return
        for submission, own in quotas.items():
            try:
                for choice in own:
                    for drawn in choice.advance(predictions.get(choice.job)):
                        submission.deliver(drawn)
            except Exception as error:
                self._fail(submission, error)

    def _fail(self, submission: Submission, error: Exception) -> None:
        if is_out_of_memory(error):
            error = UnavailableError(503, "The server is out of memory. Try again shortly.")
        if not submission.is_cancelled:
            if not isinstance(error, GlassformerError):
                logging.getLogger(__name__).error("A request failed.", exc_info=error)
            submission.is_cancelled = True
            submission.deliver(error.with_traceback(None))
