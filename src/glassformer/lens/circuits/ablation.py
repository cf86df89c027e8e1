"""One prediction's parts: ranked by gradient attribution, and measured by ablation."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...core.edits import Add
from ...core.weights import Floats
from ...engine.model import Model
from ...engine.running.backward import Objective, differentiate
from ...support.ranking import top_indices
from ..attribution import Part
from ..interventions.experiment import Experiment
from ..interventions.patched_runs import PatchedRun, PatchRunner
from ..metrics import before_last, logprob_of
from . import components
from .components import Baseline, Component, Kind, Place, part_taps
from .explanation import Link

_PLAUSIBLE = 1000  # next tokens. A part may also raise rare ones, which tells a reader nothing


class Outcome(NamedTuple):
    metric: float
    probability: float  # the right answer's


@dataclass(frozen=True, eq=False)
class Attributions:
    """Every part's activation and gradient, from which its effect is estimated."""

    model: Model
    values: Mapping[str, Floats]
    gradients: Mapping[str, Floats]

    @staticmethod
    def of(experiment: Experiment, logprobs: Sequence[float] = ()) -> "Attributions":
        """A phrase needs a pass for each answer, and `logprobs` to combine them by the chain rule."""
        model, runner, metric = experiment.model, experiment.runner, experiment.metric
        ids, edits = experiment.clean.texts[0], experiment.clean.edits(0)
        weighted = [(1.0, Objective(ids, edits, metric))]
        if metric.has_phrases:
            weighted = [
                (weight, Objective(ids, edits, partial(logprob_of, side), False, before_last(side)))
                for weight, side in zip(
                    metric.derivatives(logprobs), metric.expected[0], strict=False
                )
                if side is not None
            ]
        taps = runner.taps(["embed", *part_taps(model), "ln_final.scale"])
        gradients: dict[str, Any] = {tap.name: np.float32(0) for tap in taps}
        for weight, objective in weighted:
            (found,) = differentiate(runner, [objective], taps)
            for name, gradient in found.gradients.items():
                gradients[name] = gradients[name] + np.float32(weight) * gradient[: len(ids)]
        values = {name: value[: len(ids)] for name, value in found.sequence.recorded().items()}
        return Attributions(model, values, gradients)

    def leaders(
        self,
        baseline: Baseline,
        kinds: Collection[Kind],
        positions: Sequence[int],
        count: int,
        sign: int = 1,
    ) -> list[Place]:
        """The parts with the highest estimates, or with a `sign` of -1 the lowest."""
        found = []
        for tap, kind in part_taps(self.model).items():
            if kind not in kinds:
                continue
            products = ((self.values[tap] - baseline.values[tap]) * self.gradients[tap])[
                list(positions)
            ]
            estimates = sign * (products.sum(-1) if products.ndim > 2 else products)
            layer = self.model.taps[tap].layer or 0
            live = np.flatnonzero(estimates)  # the last block has only one live position
            for best in live[top_indices(estimates.ravel()[live], min(count, len(live)))].tolist():
                row, unit = divmod(best, estimates.shape[1])
                found.append((estimates[row, unit], Place(kind, tap, layer, positions[row], unit)))
        found.sort(key=lambda pair: -pair[0])
        return [place for estimate, place in found[:count] if sign > 0 or estimate > 0]

    def linear_effect(self, place: Place, change: Floats) -> float:
        """What a change of its activation would do to the metric, were the model linear."""
        return float((change * self.gradients[place.tap][place.pos, place.unit]).sum())


class Ablator:
    """Runs changed copies of an experiment's one prompt."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        model, runner = experiment.model, experiment.runner
        inputs = [attached.sae.source for attached in model.saes.values()]
        taps = runner.taps([*components.TAPS_TO_READ, *part_taps(model), *inputs])
        self.base = next(experiment.groups(taps))[0].own
        self._patcher = PatchRunner(runner, None, experiment.metric.continuations)
        ((run, logits),) = self._patcher.run([PatchedRun(self.base)])
        self._likeliest = top_indices(np.atleast_2d(logits)[0], _PLAUSIBLE)
        self.logprobs = experiment.metric.logprobs(logits)
        self.plain = Outcome(experiment.measure(run, logits), math.exp(self.logprobs[0]))

    def outcomes(self, runs: Iterable[PatchedRun]) -> Iterator[Outcome]:
        for run, logits in self._patcher.run(runs):
            probability = math.exp(self.experiment.metric.logprobs(logits)[0])
            yield Outcome(self.experiment.measure(run, logits), probability)

    def with_swaps(self, swaps: Iterable[Mapping[int, int]]) -> list[Outcome]:
        return list(self.outcomes(PatchedRun(self.base, swaps=own) for own in swaps))

    def without(self, *groups: Sequence[Component]) -> list[Outcome]:
        """With each group's parts all ablated at once."""
        return list(
            self.outcomes(PatchedRun(self.base, [part.edit for part in own]) for own in groups)
        )

    def measured(
        self,
        attributions: Attributions,
        baseline: Baseline,
        places: Sequence[Place],
        with_links: bool = False,
    ) -> tuple[dict[Place, Component], list[Link]]:
        """Each of these parts, ablated alone, and what passes from one to another."""
        model, base = self.experiment.model, self.base
        order = {name: number for number, name in enumerate(model.taps)}
        places = sorted(places, key=lambda place: order[place.tap])

        def later(source: Place) -> list[Place]:
            after = (p for p in places if order[p.tap] > order[source.tap] and p.pos >= source.pos)
            return list(after) if with_links else []

        taps = self.experiment.runner.taps
        runs = [PatchedRun(base, [baseline.edit(p)], taps(t.tap for t in later(p))) for p in places]
        outcomes, passing = {}, []
        for place, run, outcome in zip(places, runs, self.outcomes(runs), strict=True):
            outcomes[place] = outcome
            for target in later(place):
                without = run.recorded[target.tap][target.pos - run.start, target.unit]
                change = base.values[target.tap][target.pos, target.unit] - without
                passing.append((place, target, attributions.linear_effect(target, change)))
            run.recorded = {}
        parts = self._described(attributions, baseline, outcomes)
        return parts, [Link(parts[a], parts[b], value) for a, b, value in passing if value]

    def _described(
        self, attributions: Attributions, baseline: Baseline, outcomes: Mapping[Place, Outcome]
    ) -> dict[Place, Component]:
        if not outcomes:
            return {}
        model, values = self.experiment.model, self.base.values
        tokens = [model.tokenizer.token_text(token) for token in self.base.prompt.ids]
        rows = {p: values[p.tap][p.pos] - baseline.values[p.tap][p.pos] for p in outcomes}
        writes = {p: components.write(model, p, row, values) for p, row in rows.items()}
        final_scale = attributions.values["ln_final.scale"][-1]
        promoted = components.promotes(model, list(writes.values()), final_scale, self._likeliest)
        reads = components.reads(model, [p for p in outcomes if p.kind != "head"], values)
        direct = self._direct({p: w for p, w in writes.items() if p.pos == len(tokens) - 1})
        parts = {}
        for (place, outcome), promotes in zip(outcomes.items(), promoted, strict=True):
            sources = {}
            if place.kind == "head":
                gradient = attributions.gradients[place.tap][place.pos, place.unit]
                sources = components.sources(place, values, gradient, baseline)
                reads[place] = [Part(f"{tokens[key]} ({key})", x) for key, x in sources.items()]
            parts[place] = Component(
                kind=place.kind,
                layer=place.layer,
                index=place.unit,
                pos=place.pos,
                token=tokens[place.pos],
                estimate=attributions.linear_effect(place, rows[place][place.unit]),
                effect=self.plain.metric - outcome.metric,
                probability=outcome.probability,
                edit=baseline.edit(place),
                reads=reads[place],
                promotes=promotes,
                direct=direct.get(place, 0.0),
                source=next(iter(sources), None),
            )
        return parts

    def _direct(self, writes: Mapping[Place, Floats]) -> dict[Place, float]:
        """Takes each write out of the final stream alone, so that no later block makes up for it."""
        final = f"blocks.{self.experiment.model.config.n_layers - 1}.resid_post"
        runs = [
            PatchedRun(self.base, [Add(final, -write, pos=p.pos)]) for p, write in writes.items()
        ]
        effects = (self.plain.metric - outcome.metric for outcome in self.outcomes(runs))
        return dict(zip(writes, effects, strict=True))
