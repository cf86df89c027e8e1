"""A model as a graph, whose sources write to the residual stream and whose targets read it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...core.edits import Add, Apply, Edit, Positions
from ...core.marks import EncodedPrompt
from ...core.weights import Floats
from ...engine.model import Model, runner_of
from ...engine.traces.recording import positions_in
from ...support.errors import InputError
from ...support.foreign import is_list
from ..interventions.experiment import Pair


class Edge(NamedTuple):
    source: str  # "embed", "head 9.9" or "mlp 3"
    target: str  # "head 9.9 q", "mlp 3" or "logits"
    score: float  # an estimate, or NaN if the edge was chosen by hand


@dataclass(frozen=True)
class InputTap:
    """A tap that holds a separate copy of the residual stream for each of its targets."""

    tap: str
    stream: str  # the tap that it is a copy of
    rows: slice  # its targets, among all targets
    sources: int  # how many of the sources come before it


class ComputationGraph:
    """Sources and targets are numbered in the order of the forward pass."""

    def __init__(self, model: Model, pos: Positions = None) -> None:
        self._model, self._pos = model, pos
        config = model.config
        self.sources, self.targets = ["embed"], list[str]()
        self.readers: list[InputTap] = []
        self._writers: dict[str, slice] = {"blocks.0.resid_pre": slice(0, 1)}
        for layer in range(config.n_layers):
            block = f"blocks.{layer}"
            before = len(self.sources)
            for kind in "qkv":
                heads = range(config.n_heads if kind == "q" else config.n_kv_heads)
                names = [f"head {layer}.{head} {kind}" for head in heads]
                self._read(f"{block}.attn.{kind}_input", f"{block}.resid_pre", names, before)
            self._write(f"{block}.attn_out", [f"head {layer}.{h}" for h in range(config.n_heads)])
            if runner_of(model).architecture.is_parallel(layer):
                self._read(f"{block}.mlp_in", f"{block}.resid_pre", [f"mlp {layer}"], before)
            else:
                after = len(self.sources)
                self._read(f"{block}.mlp_in", f"{block}.resid_mid", [f"mlp {layer}"], after)
            self._write(f"{block}.mlp_out", [f"mlp {layer}"])
        last = f"blocks.{config.n_layers - 1}.resid_post"
        self._read(last, last, ["logits"], len(self.sources))
        self.exists = np.zeros((len(self.targets), len(self.sources)), bool)
        for reader in self.readers:
            self.exists[reader.rows, : reader.sources] = True

    @property
    def recorded(self) -> list[str]:
        """The taps that `writes` and `circuit_edits` need of a run."""
        head_taps = [name for tap in self._writers for name in self._head_taps(tap)]
        return [*self._writers, *head_taps, *(reader.stream for reader in self.readers)]

    def writes(self, values: Mapping[str, Floats]) -> Floats:
        """What each source adds to the stream: [source, pos, d_model]."""
        own = (
            self._split(tap, values[tap], *map(values.__getitem__, self._head_taps(tap)))
            for tap in self._writers
        )
        return np.ascontiguousarray(np.concatenate(list(own)))

    def mask(self, edges: Iterable[Sequence[Any]]) -> np.ndarray:
        """[target, source], from edges or (source, target) pairs."""
        columns, rows = (
            {name: i for i, name in enumerate(names)} for names in (self.sources, self.targets)
        )
        kept = np.zeros_like(self.exists)
        for edge in edges:
            source, target = (*edge[:2], None, None)[:2] if is_list(edge) else (None, None)
            if (
                source not in columns
                or target not in rows
                or not self.exists[rows[target], columns[source]]
            ):
                raise InputError(
                    f"{edge!r:.80} is no edge of this model. An edge is a pair such as "
                    "('head 0.1', 'head 2.0 q') or ('mlp 2', 'logits'), whose source comes first."
                )
            kept[rows[target], columns[source]] = True
        return kept

    def among(self, nodes: Iterable[str]) -> np.ndarray:
        """All edges between these heads and MLPs, the embedding and the logits."""
        chosen = {"embed", "logits", *nodes}
        for node in chosen - {*self.sources, "logits"}:
            raise InputError(
                f"{node!r:.60} is no node of this model. Nodes are like 'head 0.1' and 'mlp 2'."
            )
        reading = np.array(
            [not chosen.isdisjoint(self._nodes_of(target)) for target in self.targets]
        )
        return np.asarray(self.exists & reading[:, None] & np.isin(self.sources, list(chosen)))

    def pruned(self, kept: np.ndarray) -> np.ndarray:
        """Only the edges that lie on a path from the embedding to the logits."""
        sources = np.array(self.sources)
        reached, reaching = {"embed"}, {"logits"}
        kept = kept.copy()
        for row, target in enumerate(self.targets):
            kept[row] &= np.isin(sources, list(reached))
            reached.update(self._nodes_of(target) if kept[row].any() else ())
        for row, target in reversed(list(enumerate(self.targets))):
            kept[row] &= not reaching.isdisjoint(self._nodes_of(target))
            reaching.update(sources[kept[row]].tolist())
        return kept

    def edges(self, kept: np.ndarray) -> list[Edge]:
        return [
            Edge(self.sources[s], self.targets[t], math.nan) for t, s in np.argwhere(kept).tolist()
        ]

    def _nodes_of(self, target: str) -> list[str]:
        """The nodes whose input it is. Several heads may share a key or a value."""
        if not target.startswith("head"):
            return [target]
        _, place, kind = target.split()
        layer, number = map(int, place.split("."))
        config = self._model.config
        sharers = 1 if kind == "q" else config.n_heads // config.n_kv_heads
        return [f"head {layer}.{number * sharers + i}" for i in range(sharers)]

    def check(self, edits: Sequence[Edit]) -> None:
        """Refuses edits under which a reader's input is no longer the sum of the earlier writes."""
        for edit in edits:
            for tap in runner_of(self._model).taps(edit.tap):
                is_sum = any(part in tap.name for part in ("resid_", "attn_out", "ln1_post"))
                is_input = tap.name.endswith(("_input", "mlp_in"))
                if is_input or (is_sum and not isinstance(edit, Add)):
                    raise InputError(
                        f"edges cannot follow {edit!r}, which changes the edges themselves. Edit a "
                        "part, such as attn.z, mlp.post or mlp_out, or Add to the stream."
                    )

    def is_patched(self, ids: EncodedPrompt) -> np.ndarray:
        """[pos]: where edges may carry their corrupt values."""
        return np.isin(np.arange(len(ids)), positions_in(ids, self._pos))

    def circuit_edits(self, kept: np.ndarray, pair: Pair) -> list[Edit]:
        """Edits for one run, in which an edge, [target, source], is corrupt unless it is kept."""
        ops, corrupt = runner_of(self._model).ops, pair.donor
        before, is_patched = self.writes(corrupt), self.is_patched(pair.own.prompt)
        changes = np.zeros_like(before)  # each source's write in this run, less its corrupt one

        def note(tap: str, x: Any, *head_taps: Any) -> Any:
            own = self._writers[tap]
            changes[own] = self._split(tap, *map(ops.numpy, (x, *head_taps))) - before[own]
            return x

        def feed(reader: InputTap, x: Any) -> Floats:
            chosen = kept[reader.rows, : reader.sources].astype(np.float32)
            arriving = np.tensordot(chosen, changes[: reader.sources], 1).swapaxes(0, 1)
            fed = np.asarray(corrupt[reader.stream][:, None] + arriving).reshape(x.shape)
            fed[~is_patched] = ops.numpy(x)[~is_patched]
            return fed

        notes = [
            Apply(tap, partial(note, tap), reads=self._head_taps(tap)) for tap in self._writers
        ]
        return [*notes, *(Apply(reader.tap, partial(feed, reader)) for reader in self.readers)]

    def _read(self, tap: str, stream: str, names: list[str], sources: int) -> None:
        rows = slice(len(self.targets), len(self.targets) + len(names))
        self.readers.append(InputTap(tap, stream, rows, sources))
        self.targets += names

    def _write(self, tap: str, names: list[str]) -> None:
        self._writers[tap] = slice(len(self.sources), len(self.sources) + len(names))
        self.sources += names

    def _head_taps(self, tap: str) -> list[str]:
        """The taps needed to split an attention layer's output among its heads."""
        if not tap.endswith("attn_out"):
            return []
        block = tap.removesuffix(".attn_out")
        names = (f"{block}.attn.result", f"{block}.ln1_post.scale")
        return [name for name in names if name in self._model.taps]

    def _split(self, tap: str, whole: Floats, heads: Any = None, scale: Any = None) -> Floats:
        if heads is None:
            return whole[None]
        if scale is not None:  # a norm follows, which each head's write goes through
            gain = self._model.weights[tap.replace("attn_out", "ln1_post.w")]
            heads = heads / scale[:, None] * gain
        return np.asarray(heads.swapaxes(0, 1))
