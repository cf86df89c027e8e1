"""The Learn page's numbers: a run's curves, and its model at one step."""

import csv
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ... import lens
from ...display.text import on_one_line
from ...support.errors import InputError
from ...tour import Lesson, Stop
from ..view import View
from .one_step import one_step
from .run import Run

_MOST_POINTS = 250
_MOST_TOKENS, _MOST_HEADS = 32, 16  # whose attention is drawn
_SCORED_TOKENS = 12


def learn(lesson: Lesson, view: View, runs: Sequence[tuple[Run, int]]) -> Stop:
    (run, wanted), *others = runs
    step = run.kept_step(wanted)
    shown = [(run, run.steps), *others]
    data = {
        "curves": [_curve(own, until) for own, until in shown],
        "steps": run.steps,
        "step": step,
        "every": run.keep_every,
        "kept": list(run.kept),
        "sample": on_one_line(run.kept[step].sample),
        "loss": run.kept[step].loss,
        "accuracy": run.kept[step].accuracy,
        "failure": run.failure,
        "heads": _heads(lesson),
    }
    if view.changes and run.has_reached(wanted):
        edits = view.standing_edits()
        data["edited"] = lesson.cached("edited", lambda: run.evaluated(step, edits))._asdict()
    if not step:
        data["one_step"] = lesson.cached("one step", lambda: one_step(run, step))
    return Stop([], data=data)


def finished_run(
    lesson: Lesson, folder: Path, step: int | None, models: dict[int | None, str]
) -> Stop:
    """A run that `train` made. `models` names the model of each step that it kept."""
    try:
        with (folder / "loss.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        losses = [float(row["loss"]) for row in rows[1:]]
        held_out, accuracy = (
            {int(row["step"]): float(row[name]) for row in rows if row.get(name)}
            for name in ("held_out_loss", "held_out_accuracy")
        )
    except (OSError, KeyError, TypeError, ValueError):
        raise InputError(f"{folder / 'loss.csv'} is not as train wrote it.") from None
    step = len(losses) if step is None else step
    names = {len(losses) if own is None else own: name for own, name in models.items()}
    curve = {"name": folder.name, "losses": _pooled(losses), "held_out": list(held_out.items())}
    data = {
        "curves": [curve | {"accuracy": list(accuracy.items())}],
        "steps": len(losses),
        "step": step,
        "kept": sorted(names),
        "models": [names[own] for own in sorted(names)],
        "loss": held_out.get(step),
        "accuracy": accuracy.get(step),
        "heads": _heads(lesson),
    }
    return Stop([], data=data)


def _curve(run: Run, until: int) -> dict[str, Any]:
    kept = {step: own for step, own in run.kept.items() if step <= until}
    task, seed, without, _ = run.recipe
    return {
        "name": f"{task}, seed {seed}" + "".join(f", no {name}" for name in without),
        "losses": _pooled(run.losses[:until], run.steps),
        "held_out": [(step, own.loss) for step, own in kept.items() if own.loss is not None],
        "accuracy": [
            (step, own.accuracy) for step, own in kept.items() if own.accuracy is not None
        ],
    }


def _pooled(losses: Sequence[float], steps: int = 0) -> list[tuple[int, float]]:
    size = -(-max(steps, len(losses), 1) // _MOST_POINTS)
    stretches = ((start, losses[start : start + size]) for start in range(0, len(losses), size))
    return [(start + len(own), float(np.mean(own))) for start, own in stretches]


def _heads(lesson: Lesson) -> list[dict[str, Any]]:
    """Each one's attention on the prompt, and how far it follows two known patterns on random text."""
    config, positions = lesson.config, list(range(min(len(lesson.ids), _MOST_TOKENS)))
    patterns = lesson.patterns(positions)
    length = min(_SCORED_TOKENS, (config.context - 1) // 2)
    scores: dict[Any, Any] = {}
    if length >= 2:
        scored = partial(lens.head_scores, lesson.model, length=length, samples=2, bos=False)
        kinds: Any = ("induction", "previous_token")
        scores = lesson.cached(kinds, lambda: {kind: scored(kind).values for kind in kinds})
    return [
        {"layer": layer, "head": head, "pattern": patterns[layer][head].round(3)}
        | {kind: values[layer, head] for kind, values in scores.items()}
        for layer, head in list(np.ndindex(config.n_layers, config.n_heads))[:_MOST_HEADS]
    ]
