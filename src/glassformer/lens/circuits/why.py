"""Why a model predicts a token: which word it depends on, and which parts carry that."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Unpack

from ...core.edits import Positions
from ...display.graph import Drawn, Graph
from ...engine.model import Model, PassOptions, reader_of
from ...engine.prompts.marked import Substring
from ...engine.prompts.reader import Prompt
from ...engine.traces.recording import positions_in
from ...support import checks
from ...support.errors import InputError
from ..answers import Answers, spelled
from ..interventions.experiment import OneOrMore, read_prompts
from ..interventions.patched_runs import PatchedRun
from ..metrics import FLAT_KL, MetricChoice
from ..probes import Probe
from . import baselines, story, why_display
from .ablation import Ablator, Attributions, activations_and_gradients, embedding_lengths
from .components import Baseline, Component, Kind, Place, part_taps
from .contrast import Search
from .explanation import Explanation, Route
from .question import Because, Question
from .trials import Trial
from .words import names_of

PARTS, MOST_PARTS = 20, 1000
ROUTE_PARTS = 5
_ROUTE_HEADS = 3  # that come before any neuron, because only heads say where the word was read
_LINKS_PER_PART = 1.5
_NEARLY_CERTAIN = 0.9


@dataclass(frozen=True, eq=False)
class _Plan:
    """Where parts are looked for, and how many are measured."""

    question: Question  # as it was asked
    pos: Positions
    count: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Why(Drawn, Explanation):
    """The word and the parts that make a prediction, with their measured effects on the metric."""

    _plan: _Plan
    _question: Question  # with the rival, and the metric that was chosen
    _attributions: Attributions
    _known: dict[Place, Component]

    @property
    def route(self) -> "Why":
        """The same prediction explained from one word, whatever this one's baseline."""
        return self if self.because else _by_contrast(self._plan, None, None)

    def following(self, because: str | Substring | int, instead: str | None = None) -> "Why":
        """The same prediction explained from this word."""
        return _by_contrast(self._plan, because, instead)

    @property
    def sentences(self) -> list[str]:
        """The explanation in plain words, made only from measured numbers."""
        return story.sentences(self)

    def neurons(self, count: int = 10) -> list[Component]:
        """Those with the highest estimates. Any that have not been measured are measured now."""
        return self._leaders("neuron", count)

    def heads(self, count: int = 5) -> list[Component]:
        return self._leaders("head", count)

    def features(self, count: int = 5) -> list[Component]:
        """Of any attached sparse autoencoders."""
        return self._leaders("feature", count)

    def graph(self) -> Graph:
        return why_display.graph(self)

    def __repr__(self) -> str:
        told = (textwrap.fill(sentence, 100, break_on_hyphens=False) for sentence in self.sentences)
        return "\n".join([*told, "", why_display.text(self)]).rstrip()

    def _leaders(self, kind: Kind, count: int) -> list[Component]:
        count = checks.whole("count", count, 0, MOST_PARTS)
        places = self._attributions.leaders([kind], count)
        if new := [place for place in places if place not in self._known]:
            ablator = Ablator(self._question.experiment())
            self._known.update(ablator.measured(self._attributions, new)[0])
        return [self._known[place] for place in places]


def why(
    model: Model,
    prompt: Prompt,
    answers: Answers | None = None,
    *,
    metric: MetricChoice | None = None,
    because: Because = None,
    instead: str | None = None,
    baseline: Literal["mean", "zero"] | OneOrMore | None = None,
    pos: Positions = None,
    parts: int = PARTS,
    **options: Unpack[PassOptions],
) -> Why:
    """Which word makes the model predict an answer, and which parts carry that.

    It finds the word whose replacement turns the answer into a rival of the same kind. Neurons and
    heads are ranked by gradient attribution, and each is then checked by giving it the value that it
    has with the replacement.

    Args:
        answers: The right answer or a (right, wrong) pair. By default the model's top token. An
            answer may be several tokens.
        metric: As for `sweep`. By default the logit difference of the answer and its rival. With no
            rival, it is the answer's log-probability, or its log-odds if it is nearly certain.
        because: The word to replace, as a substring, a mark or a position.
        instead: Its replacement.
        baseline: Explains the whole prediction, and looks for no word. Parts are set to their "mean"
            over text that the model samples itself; to "zero"; or to their mean over a list of other
            prompts, position by position if they all have the prompt's length.
        pos: Where to look. By default everywhere but at the replaced word, where every part differs.
            With a `baseline`, everywhere but position 0, the attention sink.
        parts: How many to ablate: half neurons, a quarter heads, and a quarter that oppose the
            answer. With a sparse autoencoder, as many features as heads are added.
    """
    checks.keywords(options, PassOptions)
    count = checks.whole("parts", parts, 4, MOST_PARTS)
    if metric == "kl":
        raise InputError(f"{FLAT_KL} Use a metric of the answers.")
    if isinstance(metric, Probe):
        raise InputError(f"why explains an answer. For {metric}, use patch or attribution_patch.")
    question = replace(Question.of(model, prompt, answers, options), metric=metric)
    plan, ids, edits = _Plan(question, pos, count), question.prompt, question.edits
    if baseline is None:
        return _by_contrast(plan, because, instead)
    if because is not None or instead is not None:
        raise InputError(
            "because and instead make their own baseline, so give only one of the two."
        )
    if not isinstance(baseline, str):
        others = read_prompts(model, baseline, options)
        return _explained(plan, baselines.prompts_baseline(model, others, ids, edits))
    if checks.choice("baseline", baseline, ("mean", "zero")) == "zero":
        return _explained(plan, baselines.zero_baseline(model, ids))
    return _explained(plan, baselines.mean_baseline(model, ids, edits))


def route_of(question: Question, search: Search) -> Why:
    """What `why` gives by default, from a search that has been made."""
    return _explained(_Plan(question, None, PARTS), _baseline_of(question, search.best), search)


def _by_contrast(plan: _Plan, because: Because, instead: str | None) -> Why:
    search = plan.question.search(because, instead)
    if not (search.best or because is None or because is True):
        raise InputError("No replacement was found. Give one of your own with instead.")
    return _explained(plan, _baseline_of(plan.question, search.best), search)


def _baseline_of(question: Question, best: Trial | None) -> Baseline:
    """If no word turns the answer, the parts are measured against the one that came closest."""
    model, prompt, edits = question.model, question.prompt, question.edits
    if best:
        return baselines.word_baseline(model, prompt, best.word, best.prompt, edits)
    if model.config.kind == "decoder-only":
        return baselines.mean_baseline(model, prompt, edits)
    return baselines.zero_baseline(model, prompt)


def _explained(plan: _Plan, baseline: Baseline, search: Search | None = None) -> Why:
    trial = search.best if search else None
    question, ablator = _with_metric(plan.question, trial)
    model, ids = question.model, question.prompt
    values, gradients = activations_and_gradients(
        ablator.experiment, ablator.logprobs, part_taps(model)
    )
    positions, quarter = _positions(plan, ablator.predicted, trial), plan.count // 4
    attributions = Attributions(model, values, gradients, baseline, positions)
    leading = [
        *attributions.leaders(["neuron"], plan.count - 2 * quarter),
        *attributions.leaders(["head"], quarter),
        *attributions.leaders(["feature"], quarter),
    ]
    if not leading and not trial:
        raise InputError("No head or neuron reaches the answer. An edit may have cut them all off.")
    against = attributions.leaders(["neuron", "head", "feature"], quarter, -1)
    places = list(dict.fromkeys([*leading, *against]))
    known, links = ablator.measured(attributions, places, with_links=True)
    links.sort(key=lambda link: -abs(link.estimate))
    supporting = [known[place] for place in places if known[place].effect > 0]
    (without_neurons,) = ablator.without([part for part in supporting if part.kind == "neuron"])
    route = _route(ablator, search, [known[p] for p in leading]) if search and trial else None
    shares = embedding_lengths(gradients, in_source=False)
    right, wrong = question.expected
    suggestion = search.suggestion if search else None
    return Why(
        tokens=list(map(model.tokenizer.token_text, ids.ids)),
        source_tokens=list(map(model.tokenizer.token_text, ids.source)),
        names={side: names_of(model, ids, side) for side in (False, True)},
        predicted=ablator.predicted,
        answer=spelled(model, right),
        wrong=None if wrong is None else spelled(model, wrong),
        is_declined=bool(search and not search.contrast),
        says_little=bool(search and search.says_little),
        contrast=search.contrast if search else None,
        suggestion=(spelled(model, suggestion[0]), suggestion[1]) if suggestion else None,
        quantity=ablator.experiment.metric.quantity,
        metric=ablator.plain.metric,
        probability=ablator.plain.probability,
        baseline=baseline.kind,
        words=search.words if search else [],
        because=route,
        parts=supporting,
        opposing=[known[place] for place in places if known[place].effect <= 0],
        links=links[: int(_LINKS_PER_PART * plan.count)],
        shares=shares / (shares.sum() or 1),
        without_neurons=without_neurons.probability,
        skips_first=not (trial or 0 in positions[False] or _has_start(question)),
        _plan=plan,
        _question=question,
        _attributions=attributions,
        _known=known,
    )


def _has_start(question: Question) -> bool:
    start = reader_of(question.model).special_ids.start
    return question.model.config.kind != "decoder-only" or question.prompt.ids[0] == start


def _with_metric(question: Question, trial: Trial | None) -> tuple[Question, Ablator]:
    if trial and trial.rival is not None:
        question = replace(question, expected=question.expected._replace(wrong=trial.rival.ids))
    ablator = Ablator(question.experiment())
    # Near 1, a log-probability has no room to move, and hardly a gradient.
    is_default = question.metric is None and question.expected.wrong is None
    if is_default and ablator.plain.probability > _NEARLY_CERTAIN:
        return _with_metric(replace(question, metric="log_odds"), None)
    return question, ablator


def _positions(plan: _Plan, predicted: int, trial: Trial | None) -> dict[bool, list[int]]:
    """Where parts are looked for, by `Tap.in_source`."""
    prompt = plan.question.prompt
    sides = {side: set(range(len(prompt.side(side)))) for side in (False, True)}
    if trial:
        sides[trial.word.in_source] -= set(range(trial.word.start, trial.word.stop))
    else:
        sides[False].discard(0)
    sides[False].add(predicted)
    if plan.pos is not None:
        sides[False] = set(positions_in(prompt, plan.pos))
    return {side: sorted(own) for side, own in sides.items()}


def _route(ablator: Ablator, search: Search, parts: Sequence[Component]) -> Route:
    def weight(part: Component) -> float:
        return max(part.effect, part.direct)  # other heads may make up for one that is ablated

    assert search.best is not None
    ranked = sorted(parts, key=weight, reverse=True)
    ranked = [part for part in ranked if weight(part) > max(0, weight(ranked[0]) / 10)]
    heads = [part for part in ranked if part.kind == "head"][:_ROUTE_HEADS]
    others = [part for part in ranked if part not in heads][: ROUTE_PARTS - len(heads)]
    few = sorted([*heads, *others], key=lambda part: -part.effect)
    without_heads, without_all = ablator.without([part for part in few if part.kind == "head"], few)
    (replaced,) = ablator.outcomes([PatchedRun(ablator.base, prompt=search.best.prompt)])
    return Route(
        word=search.word(search.best.word),
        parts=few,
        metric_without_parts=without_all.metric,
        metric_replaced=replaced.metric,
        without_heads=without_heads.probability,
        without_parts=without_all.probability,
    )
