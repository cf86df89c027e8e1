"""A run's folder: an ordinary model, and while the run is unfinished, what it needs to resume.

config.json, model.safetensors, tokenizer files    the model at the last checkpoint
loss.csv, loss.svg, training.json                  its losses, and how it was made
step-N/                                            snapshots, each a model of its own
checkpoint/                                        config and tokenizer, tokens.bin, state.safetensors

A run that is to replace a model keeps the first three in checkpoint/next until it has finished.
Files are only ever removed by name, so whatever else a user keeps in these folders stays.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open

from ..checkpoints.folder import CONFIG, DESCRIBING_FILES, WEIGHT_FILES, read_json
from ..checkpoints.tensors import save_tensors
from ..io.writing import locked, replacing
from ..support.errors import InputError
from .losses import Losses
from .recipe import Recipe

# Of state.safetensors, tokens.bin and training.json. Version 1 has no checksums, and version 2 no
# tasks or variants.
VERSION = 3
_KEY = "glassformer.training"
_RESULTS = ("loss.csv", "loss.svg", "training.json")
_MODEL_FILES = (*DESCRIBING_FILES, *WEIGHT_FILES, *_RESULTS)
_WORK_FILES = (*DESCRIBING_FILES, "state.safetensors", "tokens.bin")
_SHARD, _SNAPSHOT = re.compile(r"model-\d+-of-\d+\.safetensors"), re.compile(r"step-\d+")

Arrays = Mapping[str, np.ndarray]


@dataclass
class RunState:
    recipe: Recipe
    inputs: list[dict[str, str]] = field(default_factory=list)  # each file's name and hash
    history: Losses = field(default_factory=Losses)
    tokens: int = 0  # in the corpus, once that is known
    checksums: dict[str, str] = field(default_factory=dict)  # of the files beside the state

    @property
    def step(self) -> int:
        return len(self.history.losses)

    def described(self) -> dict[str, Any]:
        return {
            "format_version": VERSION,
            "step": self.step,
            "loss": self.history.losses[-1] if self.step else None,
            "held_out_loss": self.history.held_out.get(self.step),
            "accuracy": self.history.accuracy.get(self.step),
            "inputs": self.inputs,
            "tokens": self.tokens,
            "recipe": asdict(self.recipe),
        }


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.work = path, path / "checkpoint"
        spare = path / "checkpoint.glassformer"  # for when the user has a folder of the usual name
        if _is_work(spare) or (self.work.exists() and not _is_work(self.work)):
            self.work = spare
        self.state, self.tokens = self.work / "state.safetensors", self.work / "tokens.bin"
        self._next = self.work / "next"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder against other runs. A new folder that stays empty is removed."""
        is_new = not self.path.exists()
        try:
            with locked(self.path / ".training.lock", f"Another run is training in {self.path}."):
                yield
        finally:
            if is_new and self.path.is_dir() and not any(self.path.iterdir()):
                self.path.rmdir()

    def refuse_if_occupied(self) -> None:
        """By the files of a model or a resumable checkpoint, which a new run would replace."""
        found = [*_model_files(self.path), *([self.work] if self.state.exists() else [])]
        if found:
            resumable = "Go on with --resume, replace" if self.state.exists() else "Replace"
            raise InputError(
                f"{self.path} already holds a model or a part of one ({found[0].name}). {resumable} it "
                "with --overwrite, or choose another --out."
            )

    def own_files(self) -> list[Path]:
        folders = [self.path, *self._own_snapshots()]
        work = [self.work / name for name in _WORK_FILES]
        return [*(path for folder in folders for path in _model_files(folder)), *work]

    def refuse_foreign_snapshots(self, recipe: Recipe) -> None:
        """Folders of the user's, where a run of this recipe would write its snapshots."""
        own = self._own_snapshots()
        for path in _snapshots_of(self.path, recipe.keep_every, recipe.steps):
            if path not in own and _model_files(path):
                raise InputError(
                    f"{path} is not from a run of Glassformer's, and --keep-every would write there. "
                    "Move it, or choose another --out."
                )

    def _own_snapshots(self) -> list[Path]:
        """The snapshot folders that belong to the previous run."""
        record = read_json(self.path / "training.json", optional=True)
        is_begun = self.tokens.exists() and not self._next.exists()  # it may have kept step 0
        recipe = record.get("recipe", {"keep_every": int(is_begun), "steps": 0})
        return _snapshots_of(self.path, recipe.get("keep_every", 0), recipe.get("steps", 0))

    @contextmanager
    def preparing(self) -> Iterator["RunFolder"]:
        """A staging folder. An unfinished run is deleted only after preparation succeeds."""
        draft = RunFolder(self.path / ".preparing")
        shutil.rmtree(draft.path, ignore_errors=True)
        draft.work.mkdir(parents=True)
        try:
            yield draft
            has_model = bool(_model_files(self.path))
            if not has_model:
                _remove_snapshots(self._own_snapshots())
            self.state.unlink(missing_ok=True)  # first, so that the old run cannot half resume
            self._remove_work()
            if has_model:
                (draft.work / self._next.name).mkdir()
            if not self.work.exists():
                draft.work.rename(self.work)
                return
            for path in draft.work.iterdir():
                path.rename(self.work / path.name)
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)

    def finished(self) -> dict[str, Any] | None:
        record = read_json(self.path / "training.json", optional=True)
        is_whole = "step" in record and record["step"] == record.get("recipe", {}).get("steps")
        is_superseded = self.state.exists() or self._next.exists()
        return record if is_whole and not is_superseded else None

    def read_state(self) -> RunState:
        try:
            with safe_open(self.state, "numpy") as file:
                saved = json.loads(file.metadata()[_KEY])
                if saved["format_version"] > VERSION:
                    raise InputError(
                        f"{self.state} was saved by a later Glassformer. Upgrade to resume it."
                    )
                held_out = {int(step): loss for step, loss in file.get_tensor("held_out").tolist()}
                history = Losses(
                    file.get_tensor("losses").tolist(), held_out, dict(saved.get("accuracies", ()))
                )
                tensors = ((name, file.get_tensor(name)) for name in sorted(file.keys()))
                has_checksum = saved["format_version"] > 1
                if has_checksum and saved.pop("checksum") != _checksum(saved, tensors):
                    raise ValueError("its checksum does not match")
            recipe, checksums = Recipe(**saved["recipe"]), saved.get("files", {})
            return RunState(recipe, saved["inputs"], history, saved["tokens"], checksums)
        except InputError:
            raise
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.state} is damaged ({error}). --from can go on from the model in {self.results}."
            ) from None

    def check_files(self, state: RunState, tokens: int) -> None:
        """Record the count of tokens and the files' checksums, or verify them on resuming."""
        if state.tokens not in (0, tokens):
            raise InputError(
                f"{self.tokens} is damaged: it has {tokens:,} of {state.tokens:,} tokens."
            )
        state.tokens = tokens
        for name in state.checksums or (*DESCRIBING_FILES, self.tokens.name):
            path, found = self.work / name, "missing"
            if path.exists():
                with path.open("rb") as file:
                    found = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
            if state.checksums.setdefault(name, found) != found:
                raise InputError(
                    f"{path} is damaged: its checksum does not match. --from can go on from the model "
                    f"in {self.results}."
                )

    @property
    def results(self) -> Path:
        """Where the model of the last checkpoint is."""
        return self._next if self._next.is_dir() else self.path

    def save(self, state: RunState, weights: Arrays, moments: Arrays) -> None:
        """The state is one file, so a kill leaves the old checkpoint or the new one."""
        history = state.history
        held_out = np.array(list(history.held_out.items()))
        tensors = {**weights, **moments, "losses": np.array(history.losses), "held_out": held_out}
        described = state.described() | {
            "files": state.checksums,
            "accuracies": [*history.accuracy.items()],
        }
        described["checksum"] = _checksum(described, sorted(tensors.items()))
        save_tensors(self.state, tensors, {_KEY: json.dumps(described)}, is_model=True)
        self._write_model(self.results, weights)
        record = json.dumps(state.described(), indent=2) + "\n"
        texts = (history.table(state.recipe), history.curve(state.recipe), record)
        for name, text in zip(_RESULTS, texts, strict=True):
            with replacing(self.results / name, is_model=True) as partial:
                partial.write_text(text, encoding="utf-8")

    def save_snapshot(self, step: int, weights: Arrays) -> None:
        target, draft = self.results / f"step-{step}", self.work / "snapshot"
        if not target.exists():
            draft.mkdir(exist_ok=True)
            self._write_model(draft, weights)
            draft.rename(target)
        elif not (target / "model.safetensors").exists():  # a resumed run may pass a step again
            self._write_model(target, weights)

    def finish(self) -> None:
        if self._next.is_dir():
            self._replace_model()
        self._remove_work()

    def _replace_model(self) -> None:
        """Move the new model into place. If this is interrupted, a resumed run repeats it safely."""
        self.refuse_open_files()
        new = {path.name for path in self._next.iterdir()}
        moved = self._next / ".moving"  # from here on, the snapshots outside are the new run's
        if not moved.exists():
            _remove_snapshots(self._own_snapshots())
            moved.touch()
        (self.path / CONFIG).unlink(missing_ok=True)  # it comes last, so that no mixture loads
        for path in _model_files(self.path):
            if path.name not in new and path.name in DESCRIBING_FILES:
                path.replace(path.with_name(f"{path.name}.old"))  # it would change the new model
            elif path.name not in new:
                path.unlink()
        for snapshot in snapshots(self._next):
            (self.path / snapshot.name).mkdir(exist_ok=True)
            for path in snapshot.iterdir():
                path.replace(self.path / snapshot.name / path.name)
        for path in sorted(_model_files(self._next), key=lambda path: path.name == CONFIG):
            path.replace(self.path / path.name)

    def refuse_open_files(self) -> None:
        """Windows cannot replace a file that is open. Renaming it to itself finds that out safely."""
        for path in self.own_files():
            try:
                if path.exists() and path.parent != self.work:
                    path.replace(path)
            except PermissionError:
                raise InputError(
                    f"{path} cannot be replaced, as happens on Windows while its model is loaded. "
                    "Close the program that has it, and repeat the command; with --resume, if "
                    "training had begun. Nothing has been changed."
                ) from None

    def _remove_work(self) -> None:
        # A half-removed `next` would look like a model that is yet to be moved. So it goes at once.
        spent = self.work / "next.spent"
        shutil.rmtree(spent, ignore_errors=True)
        if self._next.is_dir():
            self._next.rename(spent)
        for folder in (spent, self.work / "snapshot", *self.work.glob(".*.partial")):
            shutil.rmtree(folder, ignore_errors=True)
        self.state.unlink(missing_ok=True)
        for path in (*self.work.glob(".*.partial.*"), *(self.work / name for name in _WORK_FILES)):
            path.unlink(missing_ok=True)
        with suppress(OSError):  # the user has put something in it
            self.work.rmdir()

    def _write_model(self, folder: Path, weights: Arrays) -> None:
        for name in DESCRIBING_FILES:
            if (self.work / name).exists() and not (folder / name).exists():
                with replacing(folder / name, is_model=True) as partial:
                    shutil.copyfile(self.work / name, partial)
        save_tensors(folder / "model.safetensors", weights, {"format": "pt"}, is_model=True)


def _is_work(folder: Path) -> bool:
    """Whether this is a run's checkpoint folder. A user's folder rarely has two of its files."""
    names = (CONFIG, "tokens.bin", "state.safetensors")
    return sum((folder / name).is_file() for name in names) > 1


def _model_files(folder: Path) -> list[Path]:
    paths = sorted(folder.iterdir())
    return [path for path in paths if path.name in _MODEL_FILES or _SHARD.fullmatch(path.name)]


def snapshots(folder: Path) -> list[Path]:
    """In the order of their steps."""
    folders = (path for path in folder.iterdir() if path.is_dir() and not path.is_symlink())
    return sorted((path for path in folders if _SNAPSHOT.fullmatch(path.name)), key=_step)


def _step(snapshot: Path) -> int:
    return int(snapshot.name.removeprefix("step-"))


def _snapshots_of(folder: Path, every: int, last: int) -> list[Path]:
    steps = {path: _step(path) for path in snapshots(folder)}
    return [p for p, n in steps.items() if every and n <= last and (n % every == 0 or n == last)]


def _remove_snapshots(folders: Iterable[Path]) -> None:
    for snapshot in folders:
        for path in _model_files(snapshot):
            path.unlink()
        with suppress(OSError):  # the user has put something in it
            snapshot.rmdir()


def _checksum(description: Mapping[str, Any], tensors: Iterable[tuple[str, np.ndarray]]) -> str:
    digest = xxhash.xxh3_128(json.dumps(description).encode())
    for name, values in tensors:
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
