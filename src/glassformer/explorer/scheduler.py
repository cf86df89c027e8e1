"""Runs the model for one request at a time, which bounds the memory, with short ones first."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from enum import IntEnum
from typing import Any, TypeVar
from weakref import WeakSet

from ..engine.running.runner import BETWEEN_BLOCKS

T = TypeVar("T")


class Priority(IntEnum):
    SHORT = 0  # about one pass over a short prompt
    LENS = 1  # Why or Compare, which take many such passes
    LONG = 2
    TRAINING = 3  # a slice of a run


MOST_WAITING = {Priority.SHORT: 128, Priority.LENS: 48, Priority.LONG: 8, Priority.TRAINING: 64}


class BusyError(Exception):
    """Too many requests of this priority are waiting."""


class _AbandonedError(Exception):
    """Ends a running job whose client has left."""


class Scheduler:
    """Cooperative preemption: after each transformer block, waiting jobs of higher priority run.

    They run nested on the same thread, so at most one job of each priority holds memory. Jobs that
    arrive meanwhile wait for the next block, so no job starves.
    """

    def __init__(self) -> None:
        self._waiting = {p: deque[tuple[Callable[[], Any], Future[Any]]]() for p in Priority}
        self._lock = threading.Lock()
        self._is_working = False
        self._abandoned = WeakSet[Future[Any]]()

    def abandon(self, future: Future[Any]) -> None:
        """A waiting job gives up its place at once, and a running one stops after its block."""
        self._abandoned.add(future)
        future.cancel()

    def submit(self, priority: Priority, job: Callable[[], T]) -> Future[T]:
        future = Future[T]()
        with self._lock:
            waiting = self._waiting[priority]
            if sum(not f.cancelled() for _, f in list(waiting)) >= MOST_WAITING[priority]:
                raise BusyError
            waiting.append((job, future))
            if not self._is_working:
                self._is_working = True
                threading.Thread(target=self._work, daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            with self._lock:
                if not any(self._waiting.values()):
                    self._is_working = False
                    return
            self._run_waiting(len(Priority))

    def _run_waiting(self, before: int) -> None:
        """All the short jobs that wait now, and one of each other priority that comes before this."""
        for priority in list(Priority)[:before]:
            waiting = self._waiting[priority]
            count = len(waiting) if priority == Priority.SHORT else min(1, len(waiting))
            for _ in range(count):
                self._run(priority, *waiting.popleft())

    def _run(self, priority: Priority, job: Callable[[], T], future: Future[T]) -> None:
        if not future.set_running_or_notify_cancel():
            return

        def between_blocks() -> None:
            if future in self._abandoned:
                raise _AbandonedError
            self._run_waiting(priority)

        outer = BETWEEN_BLOCKS.set(between_blocks)
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)
        finally:
            BETWEEN_BLOCKS.reset(outer)
