"""A set of edges, with how much of the model's behaviour they carry."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Unpack, cast

import numpy as np

from ...core.capabilities import require_support
from ...core.edits import checked_edits, frozen, reusable
from ...display.graph import Drawn, Graph
from ...display.table import Table
from ...display.tabular import Tabular, columns_of
from ...engine.model import Model
from ...support import checks
from ...support.errors import InputError
from ...support.foreign import as_list
from ..answers import Answers
from ..interventions.experiment import (
    EdgeOptions,
    Experiment,
    OneOrMore,
    PatchOptions,
    read_prompts,
)
from ..interventions.patched_runs import PatchedRun
from .circuit_display import circuit_graph, largest_edges
from .computation_graph import ComputationGraph, Edge

ROW_WEIGHT = 10  # each row holds three copies of the stream for every head, with their gradients


class Task:
    """The prompts, answers and options on which edges are scored and circuits are measured."""

    def __init__(
        self, model: Model, clean: Any, corrupt: Any, answers: Any, options: EdgeOptions
    ) -> None:
        edits = reusable(options.get("edits"))
        require_support(model.config, "circuit", edits)
        checks.keywords(options, EdgeOptions)
        if model.saes:
            raise InputError(
                "A circuit's nodes are heads and MLPs, so an SAE's features cannot be in it. Use the "
                "model without the SAE. For features, use why, or patch with by='feature'."
            )
        self.model, self.answers, self.options = model, deepcopy(answers), options.copy()
        if not callable(edits):
            self.options["edits"] = frozen(checked_edits(edits))
        self.clean = read_prompts(model, clean, options)
        self.corrupt = read_prompts(model, corrupt, options)

    def on(self, clean: Any, corrupt: Any, answers: Any, **changes: Unpack[EdgeOptions]) -> "Task":
        return Task(self.model, clean, corrupt, answers, self.options | changes)

    def experiment(self) -> Experiment:
        # Without pos, it demands that all positions line up, as edges need.
        read = cast(
            "PatchOptions", {**self.options, "bos": False, "direction": "noise", "pos": None}
        )
        return Experiment(
            self.model, self.clean, self.corrupt, self.answers, read, is_differentiated=True
        )

    def graph(self) -> ComputationGraph:
        return ComputationGraph(self.model, self.options.get("pos"))

    def measure(self, masks: Sequence[np.ndarray]) -> list[tuple[float, float]]:
        """For each set of kept edges, the mean metric and the faithfulness."""
        experiment, graph = self.experiment(), self.graph()
        totals = np.zeros(len(masks))
        for pairs in experiment.groups(experiment.runner.taps(graph.recorded), ROW_WEIGHT):
            for pair in pairs:
                graph.check(pair.own.sequence.edits)
            for number, kept in enumerate(masks):
                runs = (PatchedRun(pair.own, graph.circuit_edits(kept, pair)) for pair in pairs)
                totals[number] += sum(value for _, value in experiment.run(runs))
        clean = float(experiment.clean_values.mean())
        corrupt = float(experiment.corrupt_values.mean())
        if clean == corrupt:
            raise InputError(
                "The clean and corrupt runs score the same, so no circuit can be measured."
            )
        means = (totals / experiment.count).tolist()
        return [(mean, (mean - corrupt) / (clean - corrupt)) for mean in means]

    def circuit(self, edges: list[Edge]) -> "Circuit":
        ((metric, faithfulness),) = self.measure([self.graph().mask(edges)])
        return Circuit(edges, metric, faithfulness, self)


@dataclass(frozen=True, eq=False, repr=False)
class Circuit(Drawn, Tabular):
    """`metric` is measured, by a run in which every other edge carries its corrupt value."""

    edges: list[Edge]
    metric: float
    faithfulness: float  # the same, from 0 for the corrupt runs to 1 for the clean ones
    _task: Task

    def evaluate(
        self,
        clean: OneOrMore,
        corrupt: OneOrMore,
        answers: Answers | None = None,
        **options: Unpack[EdgeOptions],
    ) -> "Circuit":
        """The same edges, measured on other prompts. Options that are left out stay as they were."""
        return self._task.on(clean, corrupt, answers, **options).circuit(self.edges)

    def complement(self) -> "Circuit":
        """All the other edges, measured on the same prompts. A complete circuit leaves them near 0."""
        graph = self._task.graph()
        return self._task.circuit(graph.edges(graph.exists & ~graph.mask(self.edges)))

    def pruned(self) -> "Circuit":
        """Without the edges that are on no path from the embedding to the logits."""
        graph = self._task.graph()
        kept = {edge[:2] for edge in graph.edges(graph.pruned(graph.mask(self.edges)))}
        return self._task.circuit([edge for edge in self.edges if edge[:2] in kept])

    def graph(self) -> Graph:
        return circuit_graph(self._title, self.edges)

    def __len__(self) -> int:
        return len(self.edges)

    def _table(self) -> Table:
        return largest_edges(self._title, [edge for edge in self.edges if not np.isnan(edge.score)])

    @property
    def _title(self) -> str:
        return f"{len(self):,} edges, with a measured faithfulness of {self.faithfulness:.2f}."

    def _columns(self) -> dict[str, Any]:
        return columns_of(self.edges, Edge._fields)


def circuit(
    model: Model,
    clean: OneOrMore,
    corrupt: OneOrMore,
    answers: Answers | None = None,
    *,
    edges: Iterable[Edge | tuple[str, str]] = (),
    nodes: Iterable[str] | None = None,
    **options: Unpack[EdgeOptions],
) -> Circuit:
    """Measure a circuit of your own. The other arguments mean what they do in `patch`.

    Args:
        edges: (source, target) pairs, such as ("head 9.9", "logits") or ("mlp 0", "head 3.0 k").
        nodes: Names such as "head 9.9" and "mlp 0". All edges among these, the embedding and the
            logits are added.
    """
    task = Task(model, clean, corrupt, answers, options)
    graph = task.graph()
    kept = graph.mask(as_list(edges, "a list of edges"))
    if nodes is not None:
        kept |= graph.among(as_list(nodes, "a list of nodes"))
    return task.circuit(graph.edges(kept))
