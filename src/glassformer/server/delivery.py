"""Carries a request's steps from the worker's thread to the event loop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from starlette.requests import Request

from .choices import Step
from .guards import CLIENT_LEFT, disconnection
from .requests import GenerationRequest
from .worker import Submission, UnavailableError, Worker


async def steps_of(
    worker: Worker, request: GenerationRequest, client: Request, *, streamed: bool
) -> AsyncIterator[Step]:
    """Submits the request, and cancels it as soon as the client leaves."""
    loop = asyncio.get_running_loop()
    arrived = asyncio.Queue[list[Step] | Exception]()
    held: list[Step] = []

    def deliver(event: Step | Exception) -> None:
        with suppress(RuntimeError):  # the loop has closed
            if isinstance(event, Exception):
                loop.call_soon_threadsafe(arrived.put_nowait, event)
                return
            held.append(event)
            if streamed or event.finish_reason:  # waking the loop takes a core from the model
                loop.call_soon_threadsafe(arrived.put_nowait, held.copy())
                held.clear()

    async def watch() -> None:
        await disconnection(client)
        submission.is_cancelled = True
        arrived.put_nowait(UnavailableError(*CLIENT_LEFT))

    submission = Submission(request, deliver)
    unfinished = request.size
    worker.submit(submission)
    watcher = asyncio.create_task(watch())
    try:
        while unfinished:
            if isinstance(steps := await arrived.get(), Exception):
                raise steps
            for step in steps:
                if step.finish_reason:
                    unfinished -= 1
                yield step
    finally:
        watcher.cancel()
        submission.is_cancelled = True
