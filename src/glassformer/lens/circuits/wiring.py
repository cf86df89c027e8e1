"""A model as a graph: who writes to the residual stream, and who reads it after them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...core.edits import Add, Apply, Edit, Positions
from ...core.weights import Floats
from ...engine.model import Model, runner_of
from ...engine.traces.recording import positions_in
from ...support.errors import InputError
from ..interventions.experiment import Pair


@dataclass(frozen=True)
class Reader:
    """A tap with one or more readers' own copies of the stream."""

    tap: str
    stream: str  # the tap that it is a copy of
    rows: slice  # its readers, among all targets
    sources: int  # how many of the sources come before it


class Wiring:
    """Sources and targets are numbered in the order of the forward pass."""

    def __init__(self, model: Model, pos: Positions = None) -> None:
        self._pos = pos
        self._model, config, anatomy = model, model.config, runner_of(model).anatomy
        self.sources, self.targets = ["embed"], list[str]()
        self.readers: list[Reader] = []
        self._writers: dict[str, slice] = {"blocks.0.resid_pre": slice(0, 1)}
        for layer in range(config.n_layers):
            block, before = f"blocks.{layer}", len(self.sources)
            for kind in "qkv":
                heads = range(config.n_heads if kind == "q" else config.n_kv_heads)
                names = [f"head {layer}.{head} {kind}" for head in heads]
                self._read(f"{block}.attn.{kind}_input", f"{block}.resid_pre", names, before)
            self._write(f"{block}.attn_out", [f"head {layer}.{h}" for h in range(config.n_heads)])
            if anatomy.is_parallel(layer):
                self._read(f"{block}.mlp_in", f"{block}.resid_pre", [f"mlp {layer}"], before)
            else:
                self._read(
                    f"{block}.mlp_in", f"{block}.resid_mid", [f"mlp {layer}"], len(self.sources)
                )
            self._write(f"{block}.mlp_out", [f"mlp {layer}"])
        last = f"blocks.{config.n_layers - 1}.resid_post"
        self._read(last, last, ["logits"], len(self.sources))
        self.exists = np.zeros((len(self.targets), len(self.sources)), bool)
        for reader in self.readers:
            self.exists[reader.rows, : reader.sources] = True

    @property
    def recorded(self) -> list[str]:
        """The taps that `writes` and `carrying` need of a run."""
        steps = [name for tap in self._writers for name in self._steps(tap)]
        return [*self._writers, *steps, *(reader.stream for reader in self.readers)]

    def writes(self, values: Mapping[str, Floats]) -> Floats:
        """[source, pos, d_model]"""
        own = (
            self._split(tap, values[tap], *map(values.__getitem__, self._steps(tap)))
            for tap in self._writers
        )
        return np.concatenate(list(own))

    def check(self, edits: Sequence[Edit]) -> None:
        """Refuses edits under which a reader's input is no longer the sum of the earlier writes."""
        for edit in edits:
            for tap in runner_of(self._model).taps(edit.tap):
                is_sum = any(part in tap.name for part in ("resid_", "attn_out", "ln1_post"))
                if tap.name.endswith(("_input", "mlp_in")) or (
                    is_sum and not isinstance(edit, Add)
                ):
                    raise InputError(
                        f"edges cannot follow {edit!r}, which changes the edges themselves. Edit a "
                        "part, such as attn.z, mlp.post or mlp_out, or Add to the stream."
                    )

    def is_patched(self, ids: Sequence[int]) -> np.ndarray:
        """[pos]: where edges may carry their corrupt values."""
        return np.isin(np.arange(len(ids)), positions_in(ids, self._pos))

    def carrying(self, kept: np.ndarray, pair: Pair) -> list[Edit]:
        """Edits for one run, in which an edge, [target, source], is corrupt unless it is kept."""
        ops, corrupt = runner_of(self._model).ops, pair.donor
        before, is_patched = self.writes(corrupt), self.is_patched(pair.own.ids)
        changes = np.zeros_like(before)  # each source's write in this run, less its corrupt one

        def note(tap: str, x: Any, *steps: Any) -> Any:
            own = self._writers[tap]
            changes[own] = self._split(tap, *map(ops.numpy, (x, *steps))) - before[own]
            return x

        def feed(reader: Reader, x: Any) -> Floats:
            arriving = np.stack([changes[own].sum(0) for own in kept[reader.rows]], 1)
            fed = np.asarray(corrupt[reader.stream][:, None] + arriving).reshape(x.shape)
            fed[~is_patched] = ops.numpy(x)[~is_patched]
            return fed

        notes = [Apply(tap, partial(note, tap), reads=self._steps(tap)) for tap in self._writers]
        return [*notes, *(Apply(reader.tap, partial(feed, reader)) for reader in self.readers)]

    def _read(self, tap: str, stream: str, names: list[str], sources: int) -> None:
        rows = slice(len(self.targets), len(self.targets) + len(names))
        self.readers.append(Reader(tap, stream, rows, sources))
        self.targets += names

    def _write(self, tap: str, names: list[str]) -> None:
        self._writers[tap] = slice(len(self.sources), len(self.sources) + len(names))
        self.sources += names

    def _steps(self, tap: str) -> list[str]:
        """What it takes to split attention's write among its heads."""
        if not tap.endswith("attn_out"):
            return []
        block = tap.removesuffix(".attn_out")
        return [
            n for n in (f"{block}.attn.result", f"{block}.ln1_post.scale") if n in self._model.taps
        ]

    def _split(self, tap: str, whole: Floats, heads: Any = None, scale: Any = None) -> Floats:
        if heads is None:
            return whole[None]
        if scale is not None:  # a norm follows, which each head's write goes through
            gain = self._model.weights[tap.replace("attn_out", "ln1_post.w")]
            heads = heads / scale[:, None] * gain
        return np.asarray(heads.swapaxes(0, 1))
