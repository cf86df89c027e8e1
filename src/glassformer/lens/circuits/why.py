"""Why a model predicts a token: a gradient names the suspects, and switching each off tries them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np

from ...backends.numpy import NumpyOps
from ...core.edits import Edit, edits_of_each, frozen
from ...core.weights import Floats
from ...engine.model import Model, PassOptions, reader_of, runner_of
from ...engine.prompts import Prompt
from ...engine.results import top_indices
from ...engine.running.backward import Question, differentiate
from ...support import checks
from ...support.errors import InputError, warn
from ...support.frames import Tabular
from ..arguments import Answer, one_token
from ..display.graph import Drawn, Graph
from ..interventions.trials import Trial, TrialRunner, run_bases
from . import components, why_display
from .components import Component, Kind, Place

MOST_PARTS = 1000
_LINKS_PER_PART = 1.5


class Link(NamedTuple):
    """An estimate of how much of the source's effect passes through the target."""

    source: Component
    target: Component
    estimate: float  # the target's measured change without the source, times its gradient


@dataclass(frozen=True, eq=False)
class _Case:
    """One prediction, with the gradient at every part."""

    model: Model
    ids: list[int]
    edits: Sequence[Edit]
    answer: int
    wrong: int | None
    kinds: Mapping[str, Kind]  # by tap
    values: Mapping[str, Floats]
    slopes: Mapping[str, Floats]

    def leaders(self, kinds: Sequence[Kind], count: int, sign: int = 1) -> list[Place]:
        """Not at the first position. Heads rest there, so its parts break all predictions alike."""
        first, found = min(1, len(self.ids) - 1), []
        for tap in (tap for tap, kind in self.kinds.items() if kind in kinds):
            products = (self.values[tap] * self.slopes[tap])[first:]
            estimates = sign * (products.sum(-1) if products.ndim > 2 else products)
            layer = self.model.taps[tap].layer or 0
            live = np.flatnonzero(estimates)  # of the last block, only the last position is
            for best in live[top_indices(estimates.ravel()[live], min(count, len(live)))].tolist():
                pos, unit = divmod(best, estimates.shape[1])
                found.append(
                    (estimates[pos, unit], Place(self.kinds[tap], tap, layer, first + pos, unit))
                )
        found.sort(key=lambda pair: -pair[0])
        return [place for estimate, place in found[:count] if sign > 0 or estimate > 0]

    def passed(self, place: Place, change: Floats) -> float:
        """What a change of its activation would do to the metric, were the model linear."""
        return float((change * self.slopes[place.tap][place.pos, place.unit]).sum())

    def measure(self, logits: Floats) -> tuple[float, float]:
        """The metric, and the answer's probability."""
        logprobs = NumpyOps().log_softmax(logits.astype(float))
        against = 0 if self.wrong is None else logprobs[self.wrong]
        return float(logprobs[self.answer] - against), math.exp(logprobs[self.answer])


class _Tried(NamedTuple):
    metric: float
    probability: float
    together: float  # the probability with all the supporting neurons off
    parts: dict[Place, Component]
    links: list[Link]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Why(Drawn, Tabular):
    """The metric is the answer's log-probability, or its logit less the wrong answer's."""

    tokens: list[str]
    answer: str
    wrong: str | None
    metric: float
    probability: float
    parts: list[Component]  # the leading neurons, heads and features
    opposing: list[Component]  # those that most hold the answer back
    links: list[Link]
    shares: Floats  # [pos]: estimates, by the gradient's length at each embedding. They sum to 1
    without_neurons: float  # the measured probability, with the neurons of `parts` all off
    skips_first: bool  # whether the first position, which is left out, holds a token of the text
    _case: _Case
    _known: dict[Place, Component]

    def neurons(self, count: int = 10) -> list[Component]:
        """Those with the highest estimates. Any that are not among `parts` are measured now."""
        return self._leaders("neuron", count)

    def heads(self, count: int = 5) -> list[Component]:
        return self._leaders("head", count)

    def features(self, count: int = 5) -> list[Component]:
        """Of any attached sparse autoencoders."""
        return self._leaders("feature", count)

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dicts. A link's ends are places in `parts` followed by `opposing`."""
        every = [*self.parts, *self.opposing]
        names = ("tokens", "answer", "wrong", "metric", "probability", "without_neurons")
        links = [
            {"source": every.index(source), "target": every.index(target), "estimate": estimate}
            for source, target, estimate in self.links
        ]
        return {
            **{name: getattr(self, name) for name in names},
            "parts": [part.to_json() for part in self.parts],
            "opposing": [part.to_json() for part in self.opposing],
            "links": links,
            "shares": self.shares.tolist(),
        }

    def graph(self) -> Graph:
        return why_display.graph(self)

    def __repr__(self) -> str:
        return why_display.text(self)

    def _leaders(self, kind: Kind, count: int) -> list[Component]:
        places = self._case.leaders([kind], checks.whole("count", count, 0, MOST_PARTS))
        if new := [place for place in places if place not in self._known]:
            self._known.update(_try(self._case, new, [], with_links=False).parts)
        return [self._known[place] for place in places]

    def _columns(self) -> dict[str, Any]:
        names = ("kind", "layer", "index", "pos", "token", "estimate", "effect", "probability")
        return {
            name: [getattr(part, name) for part in (*self.parts, *self.opposing)] for name in names
        }


def why(
    model: Model,
    prompt: Prompt,
    answer: Answer | None = None,
    wrong: Answer | None = None,
    *,
    parts: int = 20,
    **options: Unpack[PassOptions],
) -> Why:
    """The neurons and heads that make the model predict the answer, by default its top token.

    One backward pass estimates every part at every position. Then `parts` of them are switched off,
    one at a time: half are neurons, a quarter heads, and a quarter those that oppose the answer. With
    a sparse autoencoder, as many features as heads are added.
    """
    checks.keywords(options, PassOptions)
    count = checks.whole("parts", parts, 4, MOST_PARTS)
    ids = reader_of(model).read(prompt, options)
    edits = frozen(runner_of(model).sequence(ids, edits_of_each(options.get("edits"))(0)).edits)
    case = _case(model, list(ids), edits, answer, wrong)
    quarter = count // 4
    neurons = case.leaders(["neuron"], count - 2 * quarter)
    leading = [*neurons, *case.leaders(["head"], quarter), *case.leaders(["feature"], quarter)]
    opposing = case.leaders(["neuron", "head", "feature"], quarter, -1)
    if not leading:
        raise InputError("No head or neuron reaches the answer. An edit may have cut them all off.")
    tried = _try(case, list(dict.fromkeys([*leading, *opposing])), neurons, with_links=True)
    shares = np.linalg.norm(case.slopes["embed"], axis=-1)
    spell = model.tokenizer.token_text
    return Why(
        tokens=list(map(spell, ids)),
        answer=spell(case.answer),
        wrong=None if case.wrong is None else spell(case.wrong),
        metric=tried.metric,
        probability=tried.probability,
        parts=[tried.parts[place] for place in leading],
        opposing=[tried.parts[place] for place in opposing if place not in leading],
        links=sorted(tried.links, key=lambda link: -abs(link.estimate))[
            : int(_LINKS_PER_PART * count)
        ],
        shares=shares / (shares.sum() or 1),
        without_neurons=tried.together,
        skips_first=len(ids) > 1 and ids[0] != reader_of(model).special_ids.start,
        _case=case,
        _known=tried.parts,
    )


def _case(
    model: Model, ids: list[int], edits: Sequence[Edit], answer: Answer | None, wrong: Answer | None
) -> _Case:
    runner = runner_of(model)
    if isinstance(answer, tuple | list):
        raise InputError("why explains one token. Give a second as wrong=, to compare the two.")
    right, against = (
        None if token is None else one_token(model, token) for token in (answer, wrong)
    )
    kinds: dict[str, Kind] = {tap.name: "neuron" for tap in runner.taps("*.mlp.post")}
    kinds |= {tap.name: "head" for tap in runner.taps("*.attn.z")}
    kinds |= dict.fromkeys(model.saes, "feature")
    chosen = []

    def metric(ops: Any, logits: Any) -> Any:
        best = int(ops.numpy(logits)[: model.tokenizer.vocab_size].argmax())
        chosen.append(best if right is None else right)
        if isinstance(answer, str):
            _warn_of_missing_space(model, answer, ops.numpy(logits))
        if against is None:
            return ops.log_softmax(logits)[chosen[0]]
        return logits[chosen[0]] - logits[against]

    taps = runner.taps(["embed", *kinds, "ln_final.scale"])
    (found,) = differentiate(runner, [Question(ids, edits, metric)], taps)
    if chosen[0] == against:
        raise InputError("The wrong answer is the answer itself. Name both, or another wrong one.")
    return _Case(
        model, ids, edits, chosen[0], against, kinds, found.sequence.recorded(), found.gradients
    )


def _warn_of_missing_space(model: Model, answer: str, logits: Floats) -> None:
    spaced = model.tokenizer.encode(f" {answer}")
    if len(spaced) == 1 and logits[spaced[0]] - logits[one_token(model, answer)] > math.log(100):
        warn(f"{' ' + answer!r}, with its space, is over 100 times as likely here as {answer!r}.")


def _try(
    case: _Case, places: Sequence[Place], together: Sequence[Place], with_links: bool
) -> _Tried:
    model, runner = case.model, runner_of(case.model)
    taps = runner.taps([*components.TAPS_TO_READ, *(place.tap for place in places)])
    sequence = runner.sequence(case.ids, case.edits, taps, keep_cache=True)
    (base,) = run_bases(runner, [0], [case.ids], [sequence])
    order = {name: number for number, name in enumerate(model.taps)}

    def later(source: Place) -> list[Place]:
        after = (p for p in places if order[p.tap] > order[source.tap] and p.pos >= source.pos)
        return list(after) if with_links else []

    trials = [Trial(base, cell="none"), Trial(base, [p.edit for p in together], cell="together")]
    trials += [Trial(base, [p.edit], runner.taps(t.tap for t in later(p)), p) for p in places]
    results, passing = {}, []
    for trial, logits in TrialRunner(runner, None).run(trials):
        results[trial.cell] = case.measure(logits)
        for target in later(trial.cell) if isinstance(trial.cell, Place) else ():
            without = trial.recorded[target.tap][target.pos - trial.start, target.unit]
            change = base.values[target.tap][target.pos, target.unit] - without
            passing.append((trial.cell, target, case.passed(target, change)))

    tokens = [model.tokenizer.token_text(token) for token in case.ids]
    reads = components.reads(model, places, base.values, tokens)
    promotes = components.promotes(model, places, base.values, case.values["ln_final.scale"][-1])
    metric, probability = results["none"]
    parts = {
        place: Component(
            kind=place.kind,
            layer=place.layer,
            index=place.unit,
            pos=place.pos,
            token=tokens[place.pos],
            estimate=case.passed(place, case.values[place.tap][place.pos, place.unit]),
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
    return _Tried(metric, probability, results["together"][1], parts, links)
