"""One prediction's parts: ranked by gradient attribution, and measured by ablation."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...core.edits import Replace
from ...core.weights import Floats
from ...engine.model import Model
from ...engine.results import TokenLogit
from ...engine.running.backward import Objective, differentiate
from ...support.ranking import top_indices
from ..attribution import Part
from ..interventions.experiment import Experiment
from ..interventions.patched_runs import PatchedRun, PatchRunner
from ..metrics import before_last, logprob_of
from ..stream import Stream, taps_to_split
from . import components
from .components import ATTENTION_TAPS, SHOWN, Baseline, Component, Kind, Link, Place, part_taps

_EMBEDDINGS = {False: "embed", True: "encoder.embed"}  # by `Tap.in_source`
_PLAUSIBLE = 1000  # next tokens. A part may also raise rare ones, which tells a reader nothing


class Outcome(NamedTuple):
    metric: float
    probability: float  # the right answer's


def activations_and_gradients(
    experiment: Experiment, logprobs: Sequence[float], names: Iterable[str] = ()
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """At the embeddings of an experiment's one prompt, and at these taps.

    A phrase needs a pass for each answer, and `logprobs` to combine them by the chain rule.
    """
    model, runner, metric = experiment.model, experiment.runner, experiment.metric
    ids, edits = experiment.clean.texts[0], experiment.clean.edits(0)
    weighted = [(1.0, Objective(ids, edits, metric))]
    if metric.has_phrases:
        weighted = [
            (weight, Objective(ids, edits, partial(logprob_of, side), False, before_last(side)))
            for weight, side in zip(metric.derivatives(logprobs), metric.expected[0], strict=False)
            if side is not None
        ]
    taps = runner.taps([*(name for name in _EMBEDDINGS.values() if name in model.taps), *names])
    gradients: dict[str, Any] = {tap.name: np.float32(0) for tap in taps}
    rows = {tap.name: slice(len(ids.side(tap.in_source))) for tap in taps}  # not the phrase's
    for weight, objective in weighted:
        (found,) = differentiate(runner, [objective], taps)
        for name, gradient in found.gradients.items():
            gradients[name] = gradients[name] + np.float32(weight) * gradient[rows[name]]
    values = {name: value[rows[name]] for name, value in found.sequence.recorded().items()}
    return values, gradients


def embedding_lengths(gradients: Mapping[str, Floats], in_source: bool) -> Floats:
    """Of the gradient at each token's embedding."""
    return np.asarray(np.linalg.norm(gradients[_EMBEDDINGS[in_source]], axis=-1))


@dataclass(frozen=True, eq=False)
class Attributions:
    """Every part's activation, gradient and baseline, from which its effect is estimated."""

    model: Model
    values: Mapping[str, Floats]
    gradients: Mapping[str, Floats]
    baseline: Baseline
    positions: Mapping[bool, Sequence[int]]  # where parts are looked for, by `Tap.in_source`

    def leaders(self, kinds: Collection[Kind], count: int, sign: int = 1) -> list[Place]:
        """The parts with the highest estimates, or with a `sign` of -1 the lowest."""
        found = []
        for tap, kind in part_taps(self.model).items():
            positions = list(self.positions[self.model.taps[tap].in_source])
            if kind not in kinds or not positions:
                continue
            changes = self.values[tap] - self.baseline.values[tap]
            products = (changes * self.gradients[tap])[positions]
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
        streams = taps_to_split(model, experiment.clean.edits(0))
        streams += ["*.mlp.pre"] if experiment.clean.edits(0) else []  # for what the edits add
        taps = runner.taps([*streams, *ATTENTION_TAPS, *part_taps(model), *inputs])
        self.base = next(experiment.groups(taps))[0].own
        self.predicted = self.base.sequence.predicting(1).start  # the last position, or the mask
        self._patcher = PatchRunner(runner)
        ((run, logits),) = self._patcher.run([PatchedRun(self.base)])
        self._logits = np.atleast_2d(logits)
        self._likeliest = top_indices(self._logits[0, : model.tokenizer.vocab_size], _PLAUSIBLE)
        self.logprobs = experiment.metric.logprobs(logits)
        self.plain = Outcome(experiment.measure(run, logits), math.exp(self.logprobs[0]))

    def outcomes(self, runs: Iterable[PatchedRun]) -> Iterator[Outcome]:
        for run, logits in self._patcher.run(runs):
            probability = math.exp(self.experiment.metric.logprobs(logits)[0])
            yield Outcome(self.experiment.measure(run, logits), probability)

    def without(self, *groups: Sequence[Component]) -> list[Outcome]:
        """With each group's parts all ablated at once."""
        runs = (PatchedRun(self.base, [part.edit for part in group]) for group in groups)
        return list(self.outcomes(runs))

    def measured(
        self, attributions: Attributions, places: Sequence[Place], with_links: bool = False
    ) -> tuple[dict[Place, Component], list[Link]]:
        """Each of these parts, ablated alone, and what passes from one to another."""
        model, base, baseline = self.experiment.model, self.base, attributions.baseline
        order = {name: number for number, name in enumerate(model.taps)}
        places = sorted(places, key=lambda place: order[place.tap])

        def later(source: Place) -> list[Place]:
            first = source.pos if base.sequence.is_causal and source.stack != "encoder" else 0
            after = (p for p in places if order[p.tap] > order[source.tap] and p.pos >= first)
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
        parts = self._described(attributions, outcomes)
        return parts, [Link(parts[a], parts[b], value) for a, b, value in passing if value]

    def _described(
        self, attributions: Attributions, outcomes: Mapping[Place, Outcome]
    ) -> dict[Place, Component]:
        baseline = attributions.baseline
        model, values, prompt = self.experiment.model, self.base.values, self.base.prompt
        tokens = {
            side: list(map(model.tokenizer.token_text, prompt.side(side).ids))
            for side in (False, True)
        }
        stream = Stream(model, values, prompt, self.base.sequence.edits)
        reads = components.reads(model, [p for p in outcomes if p.kind != "head"], values, stream)
        at_the_end = [p for p in outcomes if p.pos == self.predicted and p.stack != "encoder"]
        direct = dict(zip(at_the_end, self._direct(baseline, at_the_end), strict=True))
        parts = {}
        for place, outcome in outcomes.items():
            sources = {}
            if place.kind == "head":
                gradient = attributions.gradients[place.tap][place.pos, place.unit]
                sources = components.sources(place, values, gradient, baseline)
                keys = tokens[place.stack != "decoder"]
                reads[place] = [Part(f"{keys[key]} ({key})", x) for key, x in sources.items()]
            direct_effect, promotes = direct.get(place, (0.0, []))
            change = values[place.tap][place.pos] - baseline.values[place.tap][place.pos]
            parts[place] = Component(
                kind=place.kind,
                layer=place.layer,
                index=place.unit,
                stack=place.stack,
                pos=place.pos,
                token=tokens[place.stack == "encoder"][place.pos],
                estimate=attributions.linear_effect(place, change[place.unit]),
                effect=self.plain.metric - outcome.metric,
                probability=outcome.probability,
                edit=baseline.edit(place),
                reads=reads[place],
                promotes=promotes,
                direct=direct_effect,
                source=next(iter(sources), None),
            )
        return parts

    def _direct(
        self, baseline: Baseline, places: Sequence[Place]
    ) -> Iterator[tuple[float, list[TokenLogit]]]:
        """Ablates each with every other sublayer's output held, so that none makes up for it."""
        experiment, pos = self.experiment, self.predicted
        base = replace(self.base, continuations=[()])
        model, depths = experiment.model, experiment.runner.architecture.depths
        outputs = [tap.name for tap in experiment.runner.taps("blocks.*_out")]
        held = {name: Replace(name, base.values[name][pos], pos=pos) for name in outputs}

        def run(place: Place) -> PatchedRun:
            later = (name for name in outputs if depths[name] >= depths[place.tap])
            others = (name for name in later if not place.tap.startswith(name.removesuffix("_out")))
            return PatchedRun(base, [baseline.edit(place), *(held[name] for name in others)])

        # Of a phrase, only the first token's prediction is changed.
        firsts = np.cumsum([0, *(1 + len(own) for own in self.base.continuations)])[:-1]
        for own, logits in self._patcher.run(map(run, places)):
            rows = self._logits.copy()
            rows[firsts] = logits
            effect = self.plain.metric - experiment.measure(own, rows if len(rows) > 1 else logits)
            with np.errstate(invalid="ignore"):
                raised = np.nan_to_num((self._logits[0] - logits)[: model.tokenizer.vocab_size])
            raised -= raised.mean()  # what raises every logit alike changes no probability
            best = (self._likeliest[i] for i in top_indices(raised[self._likeliest], SHOWN))
            text = model.tokenizer.token_text
            yield effect, [TokenLogit(t, text(t), float(raised[t])) for t in best if raised[t] > 0]
