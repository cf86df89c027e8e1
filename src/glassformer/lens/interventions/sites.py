"""The cells of a patching sweep: a row for each tap, and a column for each head, position or mark."""

from typing import Any

import numpy as np

from ...core.edits import Positions, Replace, selected
from ...core.marks import marks_in
from ...core.taps import Tap
from ...core.weights import Floats
from ...display.grid import numbered
from ...display.text import visible
from ...engine.prompts.reader import about_prompt
from ...engine.traces.recording import positions_in, side_of
from ...support import checks
from ...support.errors import InputError, MissingNameError
from ..stacks import chosen_positions
from .experiment import Experiment, Pair, PatchOptions
from .sweep import Sweep, mean_over_prompts

# For each named value of `over`: its tap, its default `by`, and its words in a title.
_PRESETS = {
    "heads": ("attn.z", "head", "each head"),
    "attention": ("attn_out", None, "each attention layer"),
    "mlp": ("mlp_out", None, "each feed-forward layer"),
    "residual": ("resid_pre", "position", "the residual stream"),
}
_AXES = {"head": "head", "neuron": "d_mlp", "feature": "feature"}


class Sites:
    def __init__(self, experiment: Experiment, over: str, options: PatchOptions) -> None:
        checks.keywords(options, PatchOptions)
        if experiment.corrupt is None:
            raise InputError("Patching needs corrupt prompts, edits or means.")
        name, usual, self.subject = _PRESETS.get(over, (over, None, over))
        by = options.get("by") or usual
        if by is not None:
            checks.choice("by", by, (*_AXES, "position", "mark"))
        taps, pos = _taps(experiment, name), options.get("pos")
        selections = {tap.in_source: pos for tap in taps}
        if over in _PRESETS and experiment.patched[0].source:
            taps = _of_both_stacks(experiment, name, by)
            in_source = bool(marks_in(pos) & experiment.patched[0].source_marks.keys())
            selections = {in_source: pos, not in_source: None}
        else:
            side_of(experiment.patched[0], taps)  # refuses a mixture of source and target
        means = experiment.means
        if means and (missing := [tap.name for tap in taps if tap.name not in means[0]]):
            raise InputError(
                f"There is no mean of {missing[0]}, so patching it would be no mean ablation. Take the "
                "means of every tap that is patched."
            )
        self.experiment, self.options, self.taps, self.by = experiment, options, taps, by
        # Those to patch, by `Tap.in_source` and prompt.
        self.positions = {side: _positions(experiment, side, p) for side, p in selections.items()}
        self.columns = _columns(experiment, taps, by)
        self.shape = (experiment.count, len(taps), len(self.columns))

    def selection(self, index: int, tap: Tap, column: int) -> dict[str, Any]:
        """One cell's selectors. Its `pos` may be empty."""
        positions = self.positions[tap.in_source][index]
        ids = self.experiment.patched[index].side(tap.in_source)
        if self.by in _AXES:
            return {"pos": positions, self.by: column}
        if self.by is not None:
            own = [column] if self.by == "position" else positions_in(ids, self.columns[column])
            positions = [position for position in positions if position in own]
        return {"pos": positions}

    def patches(self, pair: Pair, tap: Tap, first: int = 0) -> list[Replace | None]:
        """Each column's edit, from the `first` position on; or None where it would change nothing."""
        donor = pair.donor[tap.name]
        differs = np.moveaxis(donor != pair.own.values[tap.name], tap.position_axis, 0)
        changed = np.flatnonzero(differs.reshape(len(differs), -1).any(-1))
        first = max(first, int(changed[0]) if len(changed) else len(differs))
        whole = Replace(tap.name, donor)
        edits: list[Replace | None] = []
        for column in range(len(self.columns)):
            selection = self.selection(pair.own.index, tap, column)
            selection["pos"] = [position for position in selection["pos"] if position >= first]
            edits.append(selected(whole, **selection) if selection["pos"] else None)
        return edits

    def totals(self, pair: Pair, tap: Tap, values: Floats) -> Floats:
        """The sum of each column's part of an array in the tap's shape."""
        if self.by in _AXES:
            part = values.take(self.positions[tap.in_source][pair.own.index], tap.position_axis)
            axis = tap.axes.index(_AXES[self.by])
            return np.asarray(np.moveaxis(part, axis, 0).reshape(len(self.columns), -1).sum(-1))
        parts = (self.selection(pair.own.index, tap, i)["pos"] for i in range(len(self.columns)))
        return np.array([values.take(np.array(p, int), tap.position_axis).sum() for p in parts])

    def result(self, values: Floats, title: str) -> Sweep:
        """Average values of shape [prompt, tap, column] over the prompts, and label them."""
        experiment = self.experiment
        clean = float(experiment.clean_values.mean())
        corrupt = float(experiment.corrupt_values.mean())
        centre = float(experiment.baselines.mean())
        quantity = experiment.metric.quantity
        if self.by in ("position", "mark"):  # a cell that `pos` leaves out has no value
            for index, column in np.ndindex(len(values), len(self.columns)):
                if not self.selection(index, self.taps[0], column)["pos"]:
                    values[index, :, column] = np.nan
        values = values if self.by else values[..., 0]
        means = mean_over_prompts(values)
        if self.options.get("normalize"):
            if clean == corrupt:
                raise InputError(
                    "The clean and corrupt runs score the same, so nothing can be normalized."
                )
            means, values = ((v - corrupt) / (clean - corrupt) for v in (means, values))
            centre = (centre - corrupt) / (clean - corrupt)
            quantity += " (0 corrupt, 1 clean)"
        layers = [tap.layer for tap in self.taps]
        is_by_layer = layers == list(range(experiment.model.config.n_layers))
        return Sweep(
            values=means,
            per_prompt=values,
            title=title,
            quantity=quantity,
            row_axis="layer" if is_by_layer else "tap",
            rows=[str(tap.layer) if is_by_layer else tap.name for tap in self.taps],
            column_axis=self.by or "",
            columns=self.columns,
            centre=centre,
            clean=clean,
            corrupt=corrupt,
        )


def _taps(experiment: Experiment, name: str) -> list[Tap]:
    """The taps that `name` matches, or failing that, the tap of that name in every block."""
    runner = experiment.runner
    try:
        return runner.taps(name)
    except MissingNameError:
        if name.startswith(("blocks.", "*")):
            raise
    try:
        return runner.taps(f"blocks.*.{name}")
    except MissingNameError as error:
        usual = checks.listing([repr(kind) for kind in _PRESETS])
        raise MissingNameError(f"over must be {usual}, or name taps. {error}") from None


def _of_both_stacks(experiment: Experiment, name: str, by: str | None) -> list[Tap]:
    """The encoder's, the decoder's and cross-attention's. Columns of positions are the target's."""
    stacks = [] if by in ("position", "mark") else [f"encoder.blocks.*.{name}"]
    stacks.append(f"blocks.*.{name}")
    if name.startswith("attn"):
        stacks.append(f"blocks.*.cross_{name}")
    return experiment.runner.taps(stacks)


def _positions(experiment: Experiment, in_source: bool, pos: Positions) -> list[list[int]]:
    positions = []
    for index, ids in enumerate(experiment.patched):
        with about_prompt(index, experiment.count):
            chosen = chosen_positions(experiment.model, ids.side(in_source), pos)
        positions.append(sorted(set(chosen)))
    return positions


def _columns(experiment: Experiment, taps: list[Tap], by: str | None) -> list[str]:
    texts = [side_of(ids, taps[:1]) for ids in experiment.patched]
    if by is None:
        return ["all positions"]
    if by == "mark":
        if not texts[0].marks:
            raise InputError("by='mark' needs prompts with marks: gf.Prompts(texts, marks={...}).")
        return list(texts[0].marks)
    if by == "position":
        lengths = sorted(set(map(len, texts)))
        if len(lengths) > 1:
            raise InputError(
                f"A sweep by position needs prompts of one length, and these have from {lengths[0]} "
                f"to {lengths[-1]} tokens. Sweep each length by itself, or use by='mark'."
            )
        return [visible(experiment.model.tokenizer.token_text(token)) for token in texts[0].ids]
    shapes = [dict(zip(t.axes, t.shape(experiment.model.config, 1), strict=True)) for t in taps]
    sizes = {shape.get(_AXES[by], 0) for shape in shapes}
    if 0 in sizes or len(sizes) > 1:
        raise InputError(
            f"by={by!r} needs taps that all have as many {by}s, unlike {taps[0].name}."
        )
    return numbered(sizes.pop())
