"""One training run, with the weights and the scores of the steps that it keeps."""

import io
import json
import tempfile
import time
import zipfile
from collections.abc import Sequence
from contextvars import copy_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...backends import open_backend
from ...core.edits import Edit
from ...core.weights import Floats, InMemory
from ...engine.model import Model
from ...engine.running.runner import BETWEEN_BLOCKS
from ...io.writing import replacing
from ...support.errors import InputError
from ...training.learner import DivergedError, Evaluation, Learner
from ...training.recipe import RecipeOptions, checked_ingredients
from ...training.tasks import TASKS
from ...training.trainer import Trainer, learner_of, save_model

TEXT_CHARACTERS = range(300, 100_001)
MOST_DIFFERENT_CHARACTERS = 256
_KEPT_STEPS = 40
_VERSION = 1  # of a run's files
_FOR_A_TEXT: RecipeOptions = {"n_layers": 2, "n_heads": 2, "d_model": 64, "context": 32}
_FOR_A_TEXT |= {"batch_size": 16, "steps": 1000}
_PROMPT_CHARACTERS = 20


class RunRecipe(NamedTuple):
    """All that decides a run."""

    task: str  # "copy", "sort" or "text"
    seed: int
    without: tuple[str, ...]
    text: str

    @staticmethod
    def named(name: str, text: str | None) -> "RunRecipe":
        """From a link's name for it, such as copy.0.mlp or text.3.mask-norm."""
        task, seed, without = name.split(".")
        text = (text or "") if task == "text" else ""
        if task == "text" and len(text) not in TEXT_CHARACTERS:
            raise InputError(
                f"A text to learn from needs {TEXT_CHARACTERS.start:,} to {TEXT_CHARACTERS[-1]:,} "
                f"characters, and this one has {len(text):,}."
            )
        if len(set(text)) > MOST_DIFFERENT_CHARACTERS:
            raise InputError(f"The text may have {MOST_DIFFERENT_CHARACTERS} different characters.")
        lacking = checked_ingredients(without.replace("-", " "))
        return RunRecipe(task, int(seed), lacking, text)

    @property
    def options(self) -> RecipeOptions:
        """The keywords of `Trainer`, and so of `train`."""
        own: Any = _FOR_A_TEXT if self.task == "text" else {"task": self.task}
        options: RecipeOptions = own | {"seed": self.seed, "without": ["nothing", *self.without]}
        return options


class Kept(NamedTuple):
    weights: dict[str, Floats]
    loss: float | None  # on held-out text
    accuracy: float | None
    sample: str


class Run:
    """With a `folder`, it goes on from what an earlier process left there."""

    def __init__(self, recipe: RunRecipe, folder: Path | None = None) -> None:
        self.recipe, self._folder = recipe, folder
        self._learner = learner_of(Trainer(recipe.text or None, **recipe.options))
        self.steps: int = self._learner.recipe.steps
        self.keep_every = self.steps // _KEPT_STEPS
        self.kept: dict[int, Kept] = {}
        self.failure: str | None = None
        if task := TASKS.get(recipe.task):
            self.prompt, self.answer, self.twin = task.prompt, task.answer, task.twin
        else:
            self.prompt = self.twin = recipe.text[:_PROMPT_CHARACTERS]
            self.answer = recipe.text[_PROMPT_CHARACTERS]
        if not self._read():
            self._keep()

    @property
    def losses(self) -> list[float]:
        return self._learner.history.losses

    def kept_step(self, wanted: int) -> int:
        """The latest that has been kept, up to that one."""
        return max(step for step in self.kept if step <= wanted)

    def has_reached(self, wanted: int) -> bool:
        return bool(self.failure) or max(self.kept) >= self._rounded(wanted)

    def advance(self, wanted: int, seconds: float = float("inf")) -> None:
        """Trains towards that step, for about so long. Other jobs get their turns between steps."""
        deadline, between_steps = time.monotonic() + seconds, BETWEEN_BLOCKS.get()
        undisturbed = copy_context()
        undisturbed.run(BETWEEN_BLOCKS.set, lambda: None)
        while not self.has_reached(wanted) and time.monotonic() < deadline:
            undisturbed.run(self._step)
            between_steps()

    def learner_at(self, step: int) -> Learner:
        return self._learner.rewound(self.kept[step].weights, self.losses[:step])

    def model_at(self, step: int) -> Model:
        name = f"{self.recipe.task}, step {step:,}"
        return self.learner_at(step).model.copied(name, None, open_backend())

    def evaluated(self, step: int, edits: Sequence[Edit]) -> Evaluation:
        return self.learner_at(step).evaluate(edits)

    def archive(self, step: int) -> bytes:
        """A zip file of that step's model folder."""
        data, name = io.BytesIO(), f"{self.recipe.task}-step-{step}"
        with tempfile.TemporaryDirectory() as work, zipfile.ZipFile(data, "w") as archive:
            save_model(self.learner_at(step), Path(work, name))
            for path in sorted(Path(work, name).iterdir()):
                archive.write(path, f"{name}/{path.name}", zipfile.ZIP_DEFLATED)
        return data.getvalue()

    def _rounded(self, wanted: int) -> int:
        return min(wanted, self.steps) // self.keep_every * self.keep_every

    def _step(self) -> None:
        try:
            self._learner.step()
            if len(self.losses) % self.keep_every == 0:
                self._keep()
        except DivergedError:
            self.failure = (
                f"The numbers overflowed at step {len(self.losses) + 1:,}, so it stopped."
            )

    def _keep(self) -> None:
        step, earlier = len(self.losses), self.kept[0].weights if self.kept else {}
        # What the model lacks never changes, and is held once.
        weights = {
            name: earlier[name] if np.array_equal(values, earlier.get(name, ())) else values.copy()
            for name, values in self._learner.weights().items()
        }
        self.kept[step] = Kept(weights, *self._learner.evaluate(), self._learner.sample())
        if self._folder:
            self._write(self._folder, step)

    def _write(self, folder: Path, step: int) -> None:
        """The state names its step, and comes last, so that a run is whole at any moment."""
        folder.mkdir(parents=True, exist_ok=True)
        first = self.kept[0].weights
        changed: Any = {
            n: x for n, x in self.kept[step].weights.items() if not step or x is not first[n]
        }
        np.savez(folder / f"{step}.npz", **changed)
        about = {"version": _VERSION, "kept": [[n, *own[1:]] for n, own in self.kept.items()]}
        moments: Any = self._learner.moments()
        with replacing(folder / "state.npz") as partial, partial.open("wb") as file:
            np.savez(file, about=json.dumps(about), losses=self.losses, **moments)

    def _read(self) -> bool:
        """What is missing or damaged can be trained again."""
        if not self._folder:
            return False
        try:
            state = dict(np.load(self._folder / "state.npz"))
            about, kept = json.loads(str(state.pop("about"))), dict[int, Kept]()
            if about["version"] != _VERSION:
                return False
            for step, *scores in about["kept"]:
                weights = dict(np.load(self._folder / f"{step}.npz"))
                kept[step] = Kept(kept[0].weights | weights if step else weights, *scores)
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
            return False
        self.kept = kept
        self._learner = self._learner.rewound(kept[max(kept)].weights, state.pop("losses").tolist())
        self._learner.restore({name: InMemory(values) for name, values in state.items()})
        return True
