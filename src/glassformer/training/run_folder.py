"""A run's folder: an ordinary model, and while the run is unfinished, what it needs to resume.

config.json, model.safetensors, tokenizer files    the model at the last checkpoint
loss.csv, loss.svg, training.json                  its losses, and how it was made
step-N/                                            snapshots, each a model of its own
checkpoint/                                        config and tokenizer, tokens.bin, state.safetensors
"""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from ..checkpoints.folder import DESCRIBING_FILES, WEIGHT_FILES, read_json
from ..checkpoints.tensors import save_tensors
from ..core.errors import InputError
from ..core.files import locked, replacing
from .losses import Losses
from .recipe import Recipe

VERSION = 1  # of state.safetensors, tokens.bin and training.json
_KEY = "glassformer.training"
_RESULTS = ("loss.csv", "loss.svg", "training.json")

Arrays = Mapping[str, np.ndarray]


@dataclass
class Progress:
    recipe: Recipe
    inputs: list[dict[str, str]]  # each file's name and hash
    history: Losses
    tokens: int = 0  # in the corpus, once that is known

    @property
    def step(self) -> int:
        return len(self.history.losses)

    def described(self) -> dict[str, Any]:
        return {
            "format_version": VERSION,
            "step": self.step,
            "loss": self.history.losses[-1] if self.step else None,
            "held_out_loss": self.history.held_out.get(self.step),
            "inputs": self.inputs,
            "tokens": self.tokens,
            "recipe": asdict(self.recipe),
        }


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.work = path, path / "checkpoint"
        self.state, self.tokens = self.work / "state.safetensors", self.work / "tokens.bin"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out. A new folder that stays empty is removed."""
        is_new = not self.path.exists()
        try:
            with locked(self.path / ".training.lock", f"Another run is training in {self.path}."):
                yield
        finally:
            if is_new and self.path.is_dir() and not any(self.path.iterdir()):
                self.path.rmdir()

    def occupants(self) -> list[Path]:
        """What a new run would replace."""
        names = (*DESCRIBING_FILES, *WEIGHT_FILES, *_RESULTS)
        numbered = re.compile(r"step-\d+|model-\d+-of-\d+\.safetensors")
        found = sorted(
            p for p in self.path.iterdir() if p.name in names or numbered.fullmatch(p.name)
        )
        is_unused = self.tokens.exists() and not self.state.exists()  # killed before any checkpoint
        return found + ([self.work] if self.work.exists() and not is_unused else [])

    @contextmanager
    def preparing(self) -> Iterator["RunFolder"]:
        """A place to get ready. What the folder held goes only once the new run is sure to start."""
        draft = RunFolder(self.path / ".preparing")
        shutil.rmtree(draft.path, ignore_errors=True)
        draft.work.mkdir(parents=True)
        try:
            yield draft
            for path in {*self.occupants(), self.work}:
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)
            draft.work.rename(self.work)
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)

    def finished(self) -> dict[str, Any] | None:
        record = read_json(self.path / "training.json", optional=True)
        is_whole = "step" in record and record["step"] == record.get("recipe", {}).get("steps")
        return record if is_whole and not self.state.exists() else None

    def read_progress(self) -> Progress:
        try:
            with safe_open(self.state, "numpy") as file:
                saved = json.loads(file.metadata()[_KEY])
                if saved["format_version"] > VERSION:
                    raise InputError(
                        f"{self.state} was saved by a later Glassformer. Upgrade to resume it."
                    )
                held_out = {int(step): loss for step, loss in file.get_tensor("held_out").tolist()}
                history = Losses(file.get_tensor("losses").tolist(), held_out)
            return Progress(Recipe(**saved["recipe"]), saved["inputs"], history, saved["tokens"])
        except InputError:
            raise
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.state} is damaged ({error}). --from can go on from the model beside it."
            ) from None

    def save(self, progress: Progress, weights: Arrays, moments: Arrays) -> None:
        """The state is one file, so a kill leaves the old checkpoint or the new one."""
        history = progress.history
        held_out = np.array(list(history.held_out.items()))
        tensors = {**weights, **moments, "losses": np.array(history.losses), "held_out": held_out}
        save_tensors(self.state, tensors, {_KEY: json.dumps(progress.described())}, draft="draft")
        self._write_model(self.path, weights)
        record = json.dumps(progress.described(), indent=2) + "\n"
        texts = (history.table(progress.recipe), history.curve(progress.recipe), record)
        for name, text in zip(_RESULTS, texts, strict=True):
            with replacing(self.path / name, draft="draft") as partial:
                partial.write_text(text, encoding="utf-8")

    def keep(self, step: int, weights: Arrays) -> None:
        target, draft = self.path / f"step-{step}", self.work / "snapshot"
        if not target.exists():  # a resumed run may pass a step again
            draft.mkdir(exist_ok=True)
            self._write_model(draft, weights)
            draft.rename(target)

    def finish(self) -> None:
        self.state.unlink(missing_ok=True)
        with suppress(OSError):
            shutil.rmtree(self.work)

    def _write_model(self, folder: Path, weights: Arrays) -> None:
        for name in DESCRIBING_FILES:
            if (self.work / name).exists() and not (folder / name).exists():
                with replacing(folder / name, draft="draft") as partial:
                    shutil.copyfile(self.work / name, partial)
        save_tensors(folder / "model.safetensors", weights, {"format": "pt"}, draft="draft")
