"""The explorer inside a browser's worker. web/site/worker.js hands it files and requests."""

import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...backends import open_backend
from ...engine.model import Model
from ...engine.portable import open_portable
from ...lens.circuits.baselines import keep_samples
from ...tokenizers.browser import BrowserTokenizer, Splitter
from ...tour import Stop
from ..models import ModelList, ModelSource
from ..routes import route
from ..translate import TranslatePage

FACTS, SAMPLES = "browser_tokenizer.json", "samples.npz"

_ABSENT = Stop(["This site was built without a model that translates."], "", {})


class Worker:
    def __init__(self, choices: list[str], translator: str | None) -> None:
        self.models: dict[str, Model] = {}
        translate = TranslatePage(
            translator or "",
            partial(self.models.__getitem__, translator or ""),
            lambda _: None if translator else _ABSENT,
        )
        sources = [ModelSource(n, n, None, partial(self.models.__getitem__, n)) for n in choices]
        self._listed = ModelList(sources, translate=translate)

    def add(
        self,
        path: str,
        splitter_for: Callable[[str], Callable[[str], Any]],
        free: Callable[[str], object],
    ) -> None:
        """Opens a downloaded folder, and frees it. A splitter gives a text's ids, as JSON."""

        def splitter(pipeline: str) -> Splitter:
            split = splitter_for(pipeline)
            return lambda text: json.loads(split(json.dumps(text)))

        folder = Path(path)
        tokenizer = BrowserTokenizer(json.loads((folder / FACTS).read_bytes()), splitter)
        model = open_portable(folder, open_backend("native", "int8", threads=1), tokenizer, free)
        if (folder / SAMPLES).exists():
            with np.load(folder / SAMPLES) as arrays:
                keep_samples(model, dict(arrays))
        self.models[model.name] = model
        shutil.rmtree(folder)

    def answer(self, name: str, body: str) -> str:
        status, content = route(self._listed, name, body)[1]()
        return f'{{"status":{status},"answer":{content.decode()}}}'
