"""Why a model predicts a token: which words it depends on, and which parts carry that."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, Literal, Unpack

import numpy as np

from ...core.capabilities import require_support
from ...core.edits import Edit, Positions, edits_of_each, frozen, reusable
from ...core.marks import EncodedPrompt
from ...display.graph import Drawn, Graph
from ...engine.model import Model, PassOptions, reader_of, runner_of
from ...engine.prompts.marked import Prompts, Substring
from ...engine.prompts.reader import Prompt
from ...engine.traces.recording import positions_in
from ...support import checks
from ...support.errors import InputError
from ...support.lazy import lazy
from ...support.ranking import top_indices
from ..answers import Answers, read_answers, spelled
from ..interventions.experiment import Experiment, OneOrMore, PatchOptions, read_prompts
from ..metrics import FLAT_KL, MetricChoice
from . import baselines, story, why_display
from .ablation import Ablator, Attributions, Outcome
from .components import Baseline, Component, Kind, Place
from .explanation import Explanation, Route
from .words import Word, replacements, suggested

MOST_PARTS = 1000
MOST_WORDS = 24  # of a longer prompt, those with the largest gradients are replaced
_LINKS_PER_PART = 1.5
_ROUTE_HEADS = 4
_NEARLY_CERTAIN = 0.9


@dataclass(frozen=True, eq=False)
class _Prediction:
    """What all explanations of one prediction share, whatever their baselines."""

    experiment: Callable[[], Experiment]
    attributions: Attributions
    words: list[Word]
    positions: list[int]  # where parts are looked for
    count: int  # of parts to measure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Why(Drawn, Explanation):
    """The words and the parts that make a prediction, with their measured effects on the metric."""

    _prediction: _Prediction
    _baseline: Baseline
    _known: dict[Place, Component]

    @lazy
    def route(self) -> "Why | None":
        """The same prediction explained from one word: that of `because`, or else a suggested one."""
        if self.because:
            return self
        ablator = Ablator(self._prediction.experiment())
        return _from_word(self._prediction, ablator, _suggested(self._prediction, ablator))

    def following(self, because: str | Substring | int) -> "Why":
        """The same prediction explained from this word, without measuring the words again."""
        ablator = Ablator(self._prediction.experiment())
        word = _located(ablator.experiment.model, ablator.base.prompt, because)
        return _required(_from_word(self._prediction, ablator, word))

    @property
    def sentences(self) -> list[str]:
        """The route in plain words, made only from measured numbers."""
        return story.sentences(self, self.route.because if self.route else None)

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
        return "\n".join([*told, "", why_display.text(self)])

    def _leaders(self, kind: Kind, count: int) -> list[Component]:
        shared, count = self._prediction, checks.whole("count", count, 0, MOST_PARTS)
        places = shared.attributions.leaders(self._baseline, [kind], shared.positions, count)
        if new := [place for place in places if place not in self._known]:
            ablator = Ablator(shared.experiment())
            self._known.update(ablator.measured(shared.attributions, self._baseline, new)[0])
        return [self._known[place] for place in places]


def why(
    model: Model,
    prompt: Prompt,
    answers: Answers | None = None,
    *,
    metric: MetricChoice | None = None,
    because: str | Substring | int | Literal[True] | None = None,
    baseline: Literal["mean", "zero"] | OneOrMore = "mean",
    pos: Positions = None,
    parts: int = 20,
    **options: Unpack[PassOptions],
) -> Why:
    """Which words and which parts make the model predict an answer.

    Each token is replaced by a few that are likely there. Neurons and heads are ranked by gradient
    attribution, and each is then checked by setting it to its baseline.

    Args:
        answers: The right answer or a (right, wrong) pair. By default the model's top token. An
            answer may be several tokens.
        metric: As for `sweep`. By default a pair's logit difference, or one answer's log-probability,
            or its log-odds if it is nearly certain.
        because: A word, as a substring, a mark or a position, or True for a suggested one. The baseline
            is then the prompts in which it is replaced, so the parts are those that carry it.
        baseline: "mean" over text that the model samples itself; "zero"; or a list of other prompts,
            which are averaged position by position if they all have the prompt's length.
        pos: Where to look. By default everywhere but position 0, the attention sink.
        parts: How many to ablate: half neurons, a quarter heads, and a quarter that oppose the
            answer. With a sparse autoencoder, as many features as heads are added.
    """
    if "edits" in options:
        options["edits"] = reusable(options["edits"])
    require_support(model.config, "why", options.get("edits"))
    if model.precision == "int8":
        raise InputError(
            "why measures small effects, which int8's rounding changes. Load the model in f32 or f16."
        )
    checks.keywords(options, PassOptions)
    count = checks.whole("parts", parts, 4, MOST_PARTS)
    is_named = isinstance(baseline, str)
    named = checks.choice("baseline", baseline, ("mean", "zero")) if is_named else None
    if because is not None and named != "mean":
        raise InputError("because makes its own baseline, so give only one of the two.")
    ids = reader_of(model).read(prompt, options)
    edits = frozen(runner_of(model).sequence(ids, edits_of_each(options.get("edits"))(0)).edits)
    word = None if because is None or because is True else _located(model, ids, because)
    others = None if named else [other.ids for other in read_prompts(model, baseline, options)]
    answers = _with_default(model, ids, edits, answers)
    experiment, ablator = _experiment(model, ids, edits, answers, metric)

    attributions = Attributions.of(ablator.experiment, ablator.logprobs)
    everywhere = slice(min(1, len(ids) - 1), None)
    positions = sorted(set(positions_in(ids, everywhere if pos is None else pos)))
    shared = _Prediction(experiment, attributions, _words(ablator, attributions), positions, count)
    if because is not None:
        return _required(_from_word(shared, ablator, word or _suggested(shared, ablator)))
    if others:
        return _explained(
            shared, ablator, baselines.prompts_baseline(model, others, ids.ids, edits)
        )
    if named == "zero":
        return _explained(shared, ablator, baselines.zero_baseline(model, ids.ids))
    return _explained(shared, ablator, baselines.mean_baseline(model, ids.ids, edits))


def _required(found: Why | None) -> Why:
    if found is None:
        raise InputError("That token cannot be replaced. Choose a word of the text with because.")
    return found


def _located(model: Model, ids: EncodedPrompt, word: Any) -> list[int]:
    """The positions of a substring, a mark or a position."""
    if isinstance(word, str) and word not in ids.marks:
        word = Substring(word, tokens="all")
    if isinstance(word, Substring):
        (marked,) = Prompts([ids.ids], {"because": word})
        ids, word = reader_of(model).read(marked, {"bos": False}), "because"
    return positions_in(ids, word)


def _with_default(model: Model, ids: EncodedPrompt, edits: Sequence[Edit], answers: Any) -> Any:
    """The answers, with the model's top token for a right one that is left out."""
    right, wrong = answers if isinstance(answers, tuple) and len(answers) == 2 else (answers, None)
    if right is not None:
        return answers
    runner = runner_of(model)
    (prediction,) = runner.predict([runner.sequence(ids, edits)], [1])
    return [(int(prediction.logits[: model.tokenizer.vocab_size].argmax()), wrong)]


def _experiment(
    model: Model,
    ids: EncodedPrompt,
    edits: Sequence[Edit],
    answers: Any,
    metric: MetricChoice | None,
) -> tuple[Callable[[], Experiment], Ablator]:
    """A way to make the experiment again, which a pickle can hold, and its first run."""
    ((right, wrong),) = read_answers(model, answers, 1, True)
    if right == wrong:
        raise InputError("The wrong answer is the answer itself. Name both, or another wrong one.")
    if metric == "kl":
        raise InputError(f"{FLAT_KL} Use a metric of the answers.")
    chosen = metric or ("logprob" if wrong is None else "logit_difference")
    read: PatchOptions = {"metric": chosen, "edits": edits, "bos": False}
    flags = {"is_differentiated": True, "takes_phrases": True}
    experiment = partial(Experiment, model, [ids], None, answers, read, **flags)
    ablator = Ablator(experiment())
    # Near 1, a log-probability has no room to move, and hardly a gradient.
    if metric is None and wrong is None and ablator.plain.probability > _NEARLY_CERTAIN:
        return _experiment(model, ids, edits, answers, "log_odds")
    return experiment, ablator


def _words(ablator: Ablator, attributions: Attributions) -> list[Word]:
    lengths = np.linalg.norm(attributions.gradients["embed"], axis=-1)
    chosen = {*top_indices(lengths, MOST_WORDS), len(lengths) - 1}
    model = attributions.model
    others = replacements(model, ablator.base.prompt.ids, chosen, baselines.own_text(model).common)
    swaps = {pos: [{pos: token} for token in tokens] for pos, tokens in others.items()}
    outcomes = iter(ablator.with_swaps(swap for own in swaps.values() for swap in own))
    return [_word(ablator, own, [next(outcomes) for _ in own]) for own in swaps.values()]


def _word(ablator: Ablator, swaps: Sequence[dict[int, int]], outcomes: Sequence[Outcome]) -> Word:
    model, ids = ablator.experiment.model, ablator.base.prompt.ids
    return Word(
        pos=max(swaps[0]),
        token=spelled(model, tuple(ids[position] for position in swaps[0])),
        replacements=[spelled(model, tuple(swap.values())) for swap in swaps],
        effect=ablator.plain.metric - fmean(outcome.metric for outcome in outcomes),
        probability=fmean(outcome.probability for outcome in outcomes),
    )


def _suggested(shared: _Prediction, ablator: Ablator) -> list[int]:
    common = baselines.own_text(ablator.experiment.model).common
    position = suggested(shared.words, ablator.base.prompt.ids, common)
    return [] if position is None else [position]


def _from_word(shared: _Prediction, ablator: Ablator, word: Sequence[int]) -> Why | None:
    """Explains against the prompts in which the tokens at these positions are replaced."""
    model, ids, edits = (
        ablator.experiment.model,
        ablator.base.prompt.ids,
        ablator.base.sequence.edits,
    )
    swaps, baseline = baselines.word_baseline(model, ids, edits, word)
    if baseline is None:
        return None
    return _explained(shared, ablator, baseline, _word(ablator, swaps, ablator.with_swaps(swaps)))


def _explained(
    shared: _Prediction, ablator: Ablator, baseline: Baseline, word: Word | None = None
) -> Why:
    attributions, model, ids = (
        shared.attributions,
        ablator.experiment.model,
        ablator.base.prompt.ids,
    )
    quarter = shared.count // 4
    # At a replaced word itself, every part differs. Its route is in the heads that read it from afar.
    after = [position for position in shared.positions if word and position > word.pos]
    leading = [
        *attributions.leaders(baseline, ["neuron"], shared.positions, shared.count - 2 * quarter),
        *attributions.leaders(baseline, ["head"], after or shared.positions, quarter),
        *attributions.leaders(baseline, ["feature"], shared.positions, quarter),
    ]
    if not leading and word is None:
        raise InputError("No head or neuron reaches the answer. An edit may have cut them all off.")
    against = attributions.leaders(
        baseline, ["neuron", "head", "feature"], after or shared.positions, quarter, -1
    )
    places = list(dict.fromkeys([*leading, *against]))
    known, links = ablator.measured(attributions, baseline, places, with_links=True)
    helps = {p: known[p].effect > 0 for p in places}
    supporting = [known[place] for place in places if helps[place]]
    (without_neurons,) = ablator.without([part for part in supporting if part.kind == "neuron"])
    shares = np.linalg.norm(attributions.gradients["embed"], axis=-1)
    right, wrong = ablator.experiment.metric.expected[0]
    return Why(
        tokens=list(map(model.tokenizer.token_text, ids)),
        answer=spelled(model, right),
        wrong=None if wrong is None else spelled(model, wrong),
        quantity=ablator.experiment.metric.quantity,
        metric=ablator.plain.metric,
        probability=ablator.plain.probability,
        baseline=baseline.kind,
        words=shared.words,
        because=_route(ablator, word, [known[place] for place in leading]) if word else None,
        parts=supporting,
        opposing=[known[place] for place in places if not helps[place]],
        links=sorted(links, key=lambda link: -abs(link.estimate))[
            : int(_LINKS_PER_PART * shared.count)
        ],
        shares=shares / (shares.sum() or 1),
        without_neurons=without_neurons.probability,
        skips_first=shared.positions[0] > 0 and ids[0] != reader_of(model).special_ids.start,
        _prediction=shared,
        _baseline=baseline,
        _known=known,
    )


def _route(ablator: Ablator, word: Word, parts: Sequence[Component]) -> Route:
    def weight(part: Component) -> float:
        return max(part.effect, part.direct)  # other heads may make up for one that is ablated

    helping = sorted((part for part in parts if weight(part) > 0), key=weight, reverse=True)
    heads = [part for part in helping if part.kind == "head"][:_ROUTE_HEADS]
    heads = [part for part in heads if weight(part) > weight(heads[0]) / 5]
    is_last = word.pos == len(ablator.base.prompt.ids) - 1
    neurons = [part for part in helping if part.kind != "head" and (is_last or part.pos > word.pos)]
    few, more = ablator.without(heads, [*heads, *neurons])
    return Route(word, heads, neurons, few.probability, more.probability)
