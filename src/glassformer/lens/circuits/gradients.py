"""How a metric changes with any value inside the model."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, Unpack

import numpy as np

from ...core.edits import EditsOfEach, Positions, edits_of_each
from ...core.ops import Array, Ops
from ...core.weights import Floats
from ...engine.model import Model, PassOptions, Taps, reader_of, runner_of
from ...engine.prompts import Prompt, PromptOptions
from ...engine.results import Distribution
from ...engine.running.backward import Question, differentiate
from ...engine.traces.recording import trace_of
from ...engine.traces.trace import Trace
from ...support import checks
from ...support.errors import InputError
from ...support.foreign import as_python
from ...support.progress import progress_bar
from ...text.display import visible
from ..answers import Answers, Tokens
from ..display.grid import Grid
from ..interventions.experiment import Corruption, Experiment, OneOrMore
from ..interventions.sites import By, Sites
from ..interventions.sweep import Sweep
from ..metrics import NAMES, Metric, MetricChoice

# An answer means its log-probability after the prompt, and a pair the difference of their logits.
Target: TypeAlias = Tokens | tuple[Tokens, Tokens] | Distribution | Callable[[Array], Array]


@dataclass(frozen=True, eq=False, repr=False)
class Gradients(Mapping[str, Floats]):
    """The derivative of `metric` by each number of each tap. `trace` has the taps' own values."""

    metric: float
    trace: Trace
    _slopes: Trace

    def __getitem__(self, name: str) -> Floats:
        return self._slopes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._slopes)

    def __len__(self) -> int:
        return len(self._slopes)

    def __repr__(self) -> str:
        return f"<Gradients of {self.metric:.4g} at {len(self)} taps>"


def gradients(
    model: Model,
    prompt: Prompt,
    metric: Target,
    taps: Taps | None = None,
    **options: Unpack[PassOptions],
) -> Gradients:
    """One backward pass, to the taps that names or patterns select.

    `metric` is an answer or a set of them, for its log-probability as the next token; a (right, wrong)
    pair of those, for the difference of their logits; a `Distribution`, for the KL divergence from it;
    or a function from the logits, [pos, vocab], to one number.
    """
    checks.keywords(options, PassOptions)
    runner = runner_of(model)
    ids = reader_of(model).read(prompt, options)
    edits = edits_of_each(options.get("edits"))(0)
    question = Question(ids, edits, _measure(model, as_python(metric)), callable(metric))
    (found,) = differentiate(runner, [question], runner.taps("*" if taps is None else taps))
    trace = trace_of(model, found.sequence.ids, found.sequence)
    return Gradients(found.metric, trace, replace(trace, _values=found.gradients))


def saliency(
    model: Model,
    prompt: Prompt,
    metric: Target,
    *,
    method: Literal["gradient_times_input", "norm"] = "gradient_times_input",
    **options: Unpack[PassOptions],
) -> Grid:
    """How much each input token matters to the metric, by the gradient at its embedding: [pos]."""
    is_signed = checks.choice("method", method, ("gradient_times_input", "norm")) != "norm"
    found = gradients(model, prompt, metric, "embed", **options)
    slopes, embeddings = found["embed"], found.trace["embed"]
    return Grid(
        values=(slopes * embeddings).sum(-1) if is_signed else np.linalg.norm(slopes, axis=-1),
        title="Saliency",
        quantity="gradient × embedding" if is_signed else "length of the gradient",
        row_axis="token",
        rows=[visible(token) for token in found.trace.tokens],
        column_axis="",
        columns=["saliency"],
        centre=0.0,
    )


def attribution_patch(
    model: Model,
    clean: OneOrMore,
    corrupt: Corruption,
    answers: Answers | None = None,
    over: str = "heads",
    *,
    by: By | None = None,
    pos: Positions = None,
    by_position: bool = False,
    metric: MetricChoice = "logit_difference",
    direction: Literal["denoise", "noise"] = "denoise",
    normalize: bool = False,
    edits: EditsOfEach = (),
    bos: bool | None = None,
    special: bool = False,
    truncate: bool = False,
    progress: bool | None = False,
) -> Sweep:
    """An estimate of `patch`, with the same arguments, from one backward pass.

    A metric that is a function must make its number by operations on the logits.

    Each cell is the unpatched metric plus its gradient times the patch's change. That is good for
    small changes, such as one head's, and poor for large ones, such as an early residual stream's.
    """
    reading: PromptOptions = {"bos": bos, "special": special, "truncate": truncate}
    experiment = Experiment(model, clean, corrupt, answers, metric, direction, edits, reading)
    experiment.gives_tensors = True
    sites = Sites.checked(experiment, over, by, by_position, pos)
    if experiment.metric.name == "kl" and not experiment.denoises:
        raise InputError("KL has no slope at the clean run itself. Use direction='denoise'.")
    values, title = np.empty(sites.shape, np.float32), f"Patching {sites.subject}, estimated"
    with progress_bar(title, experiment.count, "prompt", progress) as bar:
        for pairs in experiment.groups(sites.taps):
            bases = [pair.own for pair in pairs]
            questions = [
                Question(base.ids, base.sequence.edits, experiment.differentiable(base.index))
                for base in bases
            ]
            found = differentiate(experiment.runner, questions, sites.taps)
            for pair, (_, _, slopes) in zip(pairs, found, strict=True):
                for row, tap in enumerate(sites.taps):
                    own, donor = pair.own.values[tap.name], pair.donor[tap.name]
                    move = np.subtract(donor, own, np.zeros_like(own), where=donor != own)
                    changes = sites.totals(pair, tap, slopes[tap.name] * move)
                    values[pair.own.index, row] = experiment.baselines[pair.own.index] + changes
            bar.update(len(pairs))
    return sites.result(values, title, normalize)


def _measure(model: Model, target: Any) -> Callable[[Ops, Array], Array]:
    if callable(target):
        return lambda ops, logits: target(logits)
    if isinstance(target, str) and target in NAMES:
        raise InputError(
            f"Here the metric is an answer, a pair of answers, a distribution or a function, not a "
            f"name such as {target!r}. If you mean that token, give its id."
        )
    reference = None
    if isinstance(target, Distribution):
        if len(target.probs) != model.config.vocab_size:
            raise InputError("That distribution is over another vocabulary.")
        metric = Metric(model, "kl", None, 1)
        with np.errstate(divide="ignore"):
            reference = np.log(target.probs)
    elif isinstance(target, tuple | list):
        if len(target) != 2:
            raise InputError(f"A pair of answers is like (' Mary', ' John'), not {target!r}.")
        metric = Metric(model, "logit_difference", [target], 1)
    else:
        metric = Metric(model, "logprob", [target], 1)
    kept = slice(None) if metric.tokens is None else metric.tokens
    return lambda ops, logits: metric(ops, logits[kept], 0, reference)
