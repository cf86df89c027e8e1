"""The explorer inside a browser's worker. web/site/worker.js hands it files and requests."""

import gc
import json
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...engine.model import Model
from ...engine.portable import Portable
from ...engine.running.runner import BETWEEN_BLOCKS
from ...lens.circuits.baselines import keep_samples
from ...support.errors import InputError
from ...tokenizers.browser import BrowserTokenizer, Splitter
from ...tour import Stop
from ..course.files import Course
from ..learning.runs import Runs
from ..models import ModelList, ModelSource
from ..routes import route
from ..translate import TranslatePage

FACTS, SAMPLES = "browser_tokenizer.json", "samples.npz"

_MOST_RUNS = 4
_ABSENT = Stop(["This site was built without a model that translates."])


class Worker:
    def __init__(self, choices: list[str], translator: str | None, course: str, runs: str) -> None:
        """`runs` is a folder that the browser keeps."""
        self._course, self._runs = Course(course, "The course"), Runs(_MOST_RUNS, Path(runs))
        self.models: dict[str, Model] = {}
        self._choices, self._translator = choices, translator
        self._arrived: dict[str, tuple[Portable, dict[str, Any]]] = {}
        self._list()

    def add(
        self, name: str, path: str, splitter_for: Callable[[str], Callable[[str], Any]]
    ) -> None:
        """Opens a downloaded folder. A splitter gives a text's ids, as JSON."""

        def splitter(pipeline: str) -> Splitter:
            split = splitter_for(pipeline)
            return lambda text: json.loads(split(json.dumps(text)))

        folder = Path(path)
        tokenizer = BrowserTokenizer(json.loads((folder / FACTS).read_bytes()), splitter)
        samples = dict(np.load(folder / SAMPLES)) if (folder / SAMPLES).exists() else {}
        self._arrived[name] = Portable(folder, tokenizer), samples
        self.reopen(name)

    def add_low_bytes(self, name: str, start: int, piece: Any) -> None:
        self._arrived[name][0].add_low_bytes(piece.to_bytes(), start)

    def answer(self, name: str, body: str, is_wanted: Callable[[], bool]) -> str:
        def between_blocks() -> None:
            if not is_wanted():
                raise InputError("The page has moved on.")

        context = copy_context()
        context.run(BETWEEN_BLOCKS.set, between_blocks)
        status, content = context.run(route(self._listed, name, body)[1])
        return f'{{"status":{status},"answer":{content.decode()}}}'

    def reopen(self, name: str) -> None:
        """Forgets every pass so far."""
        portable, samples = self._arrived[name]
        self.models[name] = portable.open()
        if samples:
            keep_samples(self.models[name], dict(samples))
        self._list()
        gc.collect()  # what was computed from rough weights may be hundreds of megabytes

    def _list(self) -> None:
        translator, opened = self._translator or "", self.models.__getitem__
        translate = TranslatePage(
            translator, partial(opened, translator), lambda _: None if translator else _ABSENT
        )
        sources = [ModelSource(n, n, None, partial(opened, n)) for n in self._choices]
        self._listed = ModelList(sources, translate=translate, course=self._course, runs=self._runs)
