"""Why a model predicts a token: parts ranked by gradient attribution, and checked by ablation."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np

from ...backends.numpy import NumpyOps
from ...core.edits import Edit, Positions, edits_of_each, frozen
from ...core.weights import Floats
from ...engine.model import Model, PassOptions, reader_of, runner_of
from ...engine.prompts import Prompt
from ...engine.results import top_indices
from ...engine.running.backward import Objective, differentiate
from ...engine.traces.recording import positions_in
from ...support import checks
from ...support.errors import InputError, warn
from ..answers import Answers, either_spelling, spelled
from ..arguments import Answer, one_token
from ..display.graph import Drawn, Graph
from ..interventions.experiment import Experiment, PatchOptions
from ..interventions.trials import Trial, TrialRunner
from ..metrics import FLAT_KL, Metric, MetricChoice
from . import components, why_display
from .components import Component, Kind, Place
from .explanation import Explanation, Link

MOST_PARTS = 1000
_LINKS_PER_PART = 1.5


@dataclass(frozen=True, eq=False)
class _Estimates:
    """Every part's activation and gradient, from which its effect is estimated."""

    model: Model
    kinds: Mapping[str, Kind]  # by tap
    values: Mapping[str, Floats]
    gradients: Mapping[str, Floats]
    positions: list[int]  # where parts are looked for

    def leaders(self, kinds: Sequence[Kind], count: int, sign: int = 1) -> list[Place]:
        """The parts with the highest estimates, or with a `sign` of -1 the lowest."""
        found = []
        for tap in (tap for tap, kind in self.kinds.items() if kind in kinds):
            products = (self.values[tap] * self.gradients[tap])[self.positions]
            estimates = sign * (products.sum(-1) if products.ndim > 2 else products)
            layer = self.model.taps[tap].layer or 0
            live = np.flatnonzero(estimates)  # the last block has only one live position
            for best in live[top_indices(estimates.ravel()[live], min(count, len(live)))].tolist():
                row, unit = divmod(best, estimates.shape[1])
                place = Place(self.kinds[tap], tap, layer, self.positions[row], unit)
                found.append((estimates[row, unit], place))
        found.sort(key=lambda pair: -pair[0])
        return [place for estimate, place in found[:count] if sign > 0 or estimate > 0]

    def linear_effect(self, place: Place, change: Floats) -> float:
        """What a change of its activation would do to the metric, were the model linear."""
        return float((change * self.gradients[place.tap][place.pos, place.unit]).sum())


class _Ablations(NamedTuple):
    metric: float
    probability: float
    together: float  # the probability with all the supporting neurons off
    parts: dict[Place, Component]
    links: list[Link]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Why(Drawn, Explanation):
    """The parts that make a prediction, with their estimated and measured effects on the metric."""

    _experiment: Callable[[], Experiment]
    _estimates: _Estimates
    _known: dict[Place, Component]

    def neurons(self, count: int = 10) -> list[Component]:
        """Those with the highest estimates. Any that are not among `parts` are measured now."""
        return self._leaders("neuron", count)

    def heads(self, count: int = 5) -> list[Component]:
        return self._leaders("head", count)

    def features(self, count: int = 5) -> list[Component]:
        """Of any attached sparse autoencoders."""
        return self._leaders("feature", count)

    def graph(self) -> Graph:
        return why_display.graph(self)

    def __repr__(self) -> str:
        return why_display.text(self)

    def _leaders(self, kind: Kind, count: int) -> list[Component]:
        places = self._estimates.leaders([kind], checks.whole("count", count, 0, MOST_PARTS))
        if new := [place for place in places if place not in self._known]:
            self._known.update(_ablate(self._experiment(), self._estimates, new).parts)
        return [self._known[place] for place in places]


def why(
    model: Model,
    prompt: Prompt,
    answer: Answer | None = None,
    wrong: Answer | None = None,
    *,
    answers: Answers | None = None,
    metric: MetricChoice | None = None,
    pos: Positions = None,
    parts: int = 20,
    **options: Unpack[PassOptions],
) -> Why:
    """Ranks neurons and heads by gradient attribution, then checks each by ablation.

    Args:
        answers: The right token or a (right, wrong) pair. By default the model's top token.
        metric: As for `sweep`. By default one answer's log-probability, or a pair's logit difference.
        pos: Where to look. By default everywhere but position 0, the attention sink.
        parts: How many to ablate: half neurons, a quarter heads, and a quarter that oppose the
            answer. With a sparse autoencoder, as many features as heads are added.
    """
    checks.keywords(options, PassOptions)
    count = checks.whole("parts", parts, 4, MOST_PARTS)
    ids = reader_of(model).read(prompt, options)
    edits = frozen(runner_of(model).sequence(ids, edits_of_each(options.get("edits"))(0)).edits)
    answers = _with_default(model, ids, edits, either_spelling(answers, answer, wrong))
    metric = metric or Metric.of_one_prompt(model, None, answers).name
    read: PatchOptions = {"metric": metric, "edits": edits, "bos": False}
    experiment = partial(Experiment, model, [list(ids)], None, answers, read, True)
    right, against = experiment().metric.expected[0]
    if right == against:
        raise InputError("The wrong answer is the answer itself. Name both, or another wrong one.")
    everywhere = slice(min(1, len(ids) - 1), None)
    positions = sorted(set(positions_in(ids, everywhere if pos is None else pos)))
    estimates = _estimate(experiment(), positions)
    quarter = count // 4
    neurons = estimates.leaders(["neuron"], count - 2 * quarter)
    leading = [
        *neurons,
        *estimates.leaders(["head"], quarter),
        *estimates.leaders(["feature"], quarter),
    ]
    opposing = estimates.leaders(["neuron", "head", "feature"], quarter, -1)
    if not leading:
        raise InputError("No head or neuron reaches the answer. An edit may have cut them all off.")
    places = list(dict.fromkeys([*leading, *opposing]))
    ablated = _ablate(experiment(), estimates, places, neurons, with_links=True)
    links = sorted(ablated.links, key=lambda link: -abs(link.estimate))
    shares = np.linalg.norm(estimates.gradients["embed"], axis=-1)
    return Why(
        tokens=list(map(model.tokenizer.token_text, ids)),
        answer=spelled(model, right),
        wrong=None if against is None else spelled(model, against),
        quantity=experiment().metric.quantity,
        metric=ablated.metric,
        probability=ablated.probability,
        parts=[ablated.parts[place] for place in leading],
        opposing=[ablated.parts[place] for place in opposing if place not in leading],
        links=links[: int(_LINKS_PER_PART * count)],
        shares=shares / (shares.sum() or 1),
        without_neurons=ablated.together,
        skips_first=pos is None and len(ids) > 1 and ids[0] != reader_of(model).special_ids.start,
        _experiment=experiment,
        _estimates=estimates,
        _known=ablated.parts,
    )


def _with_default(model: Model, ids: list[int], edits: Sequence[Edit], answers: Any) -> Any:
    """The answers, with the model's top token for a right one that is left out."""
    right, wrong = answers if isinstance(answers, tuple) and len(answers) == 2 else (answers, None)
    if right is not None and not isinstance(right, str):
        return answers
    runner = runner_of(model)
    (prediction,) = runner.predict([runner.sequence(ids, edits)], [1])
    if right is None:
        return [(int(prediction.logits[: model.tokenizer.vocab_size].argmax()), wrong)]
    _warn_of_missing_space(model, right, prediction.logits)
    return answers


def _estimate(experiment: Experiment, positions: list[int]) -> _Estimates:
    model, runner = experiment.model, experiment.runner
    if experiment.metric.name == "kl":
        raise InputError(f"{FLAT_KL} Use a metric of the answers.")
    kinds: dict[str, Kind] = {tap.name: "neuron" for tap in runner.taps("*.mlp.post")}
    kinds |= {tap.name: "head" for tap in runner.taps("*.attn.z")}
    kinds |= dict.fromkeys(model.saes, "feature")
    objective = Objective(experiment.clean.texts[0], experiment.clean.edits(0), experiment.metric)
    (found,) = differentiate(runner, [objective], runner.taps(["embed", *kinds, "ln_final.scale"]))
    return _Estimates(model, kinds, found.sequence.recorded(), found.gradients, positions)


def _warn_of_missing_space(model: Model, answer: str, logits: Floats) -> None:
    spaced = model.tokenizer.encode(f" {answer}")
    if len(spaced) == 1 and logits[spaced[0]] - logits[one_token(model, answer)] > math.log(100):
        warn(f"{' ' + answer!r}, with its space, is over 100 times as likely here as {answer!r}.")


def _ablate(
    experiment: Experiment,
    estimates: _Estimates,
    places: Sequence[Place],
    together: Sequence[Place] = (),
    with_links: bool = False,
) -> _Ablations:
    model, runner = experiment.model, experiment.runner
    taps = runner.taps([*components.TAPS_TO_READ, *(place.tap for place in places)])
    base = next(experiment.groups(taps))[0].own
    right = experiment.metric.expected[0].right
    order = {name: number for number, name in enumerate(model.taps)}

    def later(source: Place) -> list[Place]:
        after = (p for p in places if order[p.tap] > order[source.tap] and p.pos >= source.pos)
        return list(after) if with_links else []

    trials = [Trial(base, cell="none"), Trial(base, [p.edit for p in together], cell="together")]
    trials += [
        Trial(base, [p.edit], runner.taps(t.tap for t in later(p)), p)
        for p in sorted(places, key=lambda p: p.layer)
    ]
    results, passing = {}, []
    for trial, logits in TrialRunner(runner, None).run(trials):
        probs = np.exp(NumpyOps().log_softmax(logits.astype(float)))
        results[trial.cell] = experiment.measure(trial, logits), float(probs[right].sum())
        for target in later(trial.cell) if isinstance(trial.cell, Place) else ():
            without = trial.recorded[target.tap][target.pos - trial.start, target.unit]
            change = base.values[target.tap][target.pos, target.unit] - without
            passing.append((trial.cell, target, estimates.linear_effect(target, change)))

    tokens = [model.tokenizer.token_text(token) for token in base.ids]
    reads = components.reads(model, places, base.values, tokens)
    final_scale = estimates.values["ln_final.scale"][-1]
    promotes = components.promotes(model, places, base.values, final_scale)
    metric, probability = results["none"]
    parts = {
        place: Component(
            kind=place.kind,
            layer=place.layer,
            index=place.unit,
            pos=place.pos,
            token=tokens[place.pos],
            estimate=estimates.linear_effect(
                place, estimates.values[place.tap][place.pos, place.unit]
            ),
            effect=metric - results[place][0],
            probability=results[place][1],
            edit=place.edit,
            reads=read,
            promotes=promoted,
        )
        for place, read, promoted in zip(places, reads, promotes, strict=True)
    }
    links = [
        Link(parts[source], parts[target], value) for source, target, value in passing if value
    ]
    return _Ablations(metric, probability, results["together"][1], parts, links)
