"""Edge attribution patching with integrated gradients (Hanna et al., 2024)."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from ...core.edits import Replace
from ...core.weights import Floats
from ...display.table import Table
from ...display.tabular import Tabular, columns_of
from ...engine.model import Model, runner_of
from ...engine.running.backward import check_backward_fits, differentiate
from ...engine.running.batching import batches
from ...engine.running.memory import tap_bytes
from ...support import checks
from ...support.errors import InputError
from ...support.progress import progress_bar
from ..answers import Answers
from ..interventions.experiment import EdgeOptions, Experiment, OneOrMore, Pair
from ..metrics import FLAT_KL
from .circuit import ROW_WEIGHT, Circuit, Task
from .circuit_display import largest_edges
from .computation_graph import ComputationGraph, Edge
from .faithfulness import SHARES, FaithfulnessCurve

_START = "blocks.0.resid_pre"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Edges(Tabular):
    """A score estimates how far the metric falls if that edge alone carries its corrupt value."""

    scores: Floats  # [target, source], NaN where the source does not come first
    sources: list[str]
    targets: list[str]
    clean: float
    corrupt: float
    _task: Task

    def __len__(self) -> int:
        return int((~np.isnan(self.scores)).sum())

    def top(self, count: int) -> Circuit:
        """The edges with the largest scores, of either sign. Their faithfulness is measured now."""
        return self._task.circuit(self._edges(self._order()[: checks.whole("count", count, 0)]))

    def curve(
        self,
        clean: OneOrMore | None = None,
        corrupt: OneOrMore | None = None,
        answers: Answers | None = None,
        *,
        absolute: bool = True,
    ) -> FaithfulnessCurve:
        """Faithfulness at the ten sizes of the MIB benchmark, on these prompts or on the edges' own.

        With `absolute=False`, edges are ranked by their signed scores, which favours a high CPR.
        """
        is_own = clean is None and corrupt is None and answers is None
        task = self._task if is_own else self._task.on(clean, corrupt, answers)
        order = self._order() if absolute else np.argsort(-self.scores, None, "stable")
        sizes = [int(share * len(self)) for share in SHARES]
        masks = [np.isin(np.arange(self.scores.size), order[:size]) for size in sizes]
        measured = task.measure([mask.reshape(self.scores.shape) for mask in masks])
        return FaithfulnessCurve(np.array([value for _, value in measured], np.float32), sizes)

    def _table(self) -> Table:
        return largest_edges(f"{len(self):,} edges.", self._edges(self._order()[:10]))

    def _order(self) -> np.ndarray:
        return np.argsort(-np.abs(self.scores), None, "stable")[: len(self)]  # NaN comes last

    def _edges(self, places: np.ndarray) -> list[Edge]:
        ends = (divmod(place, len(self.sources)) for place in places.tolist())
        return [Edge(self.sources[s], self.targets[t], float(self.scores[t, s])) for t, s in ends]

    def _columns(self) -> dict[str, Any]:
        return columns_of(self._edges(self._order()), Edge._fields)


def edges(
    model: Model,
    clean: OneOrMore,
    corrupt: OneOrMore,
    answers: Answers | None = None,
    steps: int = 5,
    **options: Unpack[EdgeOptions],
) -> Edges:
    """Score each edge from the embedding, a head or an MLP to a later head, MLP or the logits.

    The gradient is averaged over `steps` points, from near the corrupt embedding to the clean one. One
    step is plain edge attribution patching. The other arguments mean what they do in `patch`.
    """
    steps = checks.whole("steps", steps, 1, 1000)
    task = Task(model, clean, corrupt, answers, options)
    experiment, graph, runner = task.experiment(), task.graph(), runner_of(model)
    if experiment.metric.name == "kl" and steps == 1:
        raise InputError(f"{FLAT_KL} Use more steps than one.")
    largest = next(batches([max(map(len, task.clean))] * steps, int, ROW_WEIGHT))
    inputs = runner.taps(reader.tap for reader in graph.readers)
    held = experiment.bytes_held(runner.taps(graph.recorded), ROW_WEIGHT)
    held += 3 * tap_bytes(model.config, inputs, largest[:1])  # the gradients' sums, and the writes
    check_backward_fits(runner, largest, inputs, held)
    scores = np.zeros(graph.exists.shape)
    with progress_bar("Scoring edges", experiment.count, "prompt", options.get("progress")) as bar:
        for pairs in experiment.groups(runner.taps(graph.recorded), ROW_WEIGHT):
            for pair in pairs:
                graph.check(pair.own.sequence.edits)
                scores += _scores(experiment, graph, pair, steps)
                bar.update()
    return Edges(
        scores=np.where(graph.exists, scores / experiment.count, np.nan).astype(np.float32),
        sources=graph.sources,
        targets=graph.targets,
        clean=float(experiment.clean_values.mean()),
        corrupt=float(experiment.corrupt_values.mean()),
        _task=task,
    )


def _scores(experiment: Experiment, graph: ComputationGraph, pair: Pair, steps: int) -> Floats:
    runner, ops, base = experiment.runner, experiment.runner.ops, pair.own
    taps = runner.taps(reader.tap for reader in graph.readers)
    clean, corrupt = base.values[_START], pair.donor[_START]
    points = (clean + (corrupt - clean) * (step / steps) for step in range(steps))
    objectives = (experiment.objective(base, [Replace(_START, point)]) for point in points)
    sums: dict[str, Any] = dict.fromkeys((tap.name for tap in taps), 0)
    for batch in batches(objectives, lambda objective: len(objective.prompt), ROW_WEIGHT):
        for found in differentiate(runner, batch, taps):
            for name in sums:
                sums[name] += found.gradients[name]
        del found  # it is as large as the next pass
    changes = graph.writes(base.values) - graph.writes(pair.donor)  # [source, pos, d_model]
    changes[:, ~graph.is_patched(base.prompt)] = 0
    scores = np.zeros(graph.exists.shape, np.float32)
    for reader in graph.readers:
        total = sums[reader.tap].reshape(len(clean), -1, clean.shape[1])  # [pos, reader, d_model]
        reads = total.swapaxes(0, 1).reshape(1, total.shape[1], -1)
        writes = changes[: reader.sources].reshape(1, reader.sources, -1)
        # NumPy's own product would leave threads spinning on the kernels' cores.
        (products,) = ops.numpy(ops.matmul(ops.array(writes), ops.array(reads.swapaxes(1, 2))))
        scores[reader.rows, : reader.sources] = products.T / steps
    return scores
