"""How a metric changes with any value inside the model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NoReturn, TypeAlias, Unpack

import numpy as np

from ...core.edits import Positions, edits_of_each
from ...core.marks import EncodedPrompt
from ...core.weights import Floats
from ...display.grid import Grid
from ...display.text import visible
from ...engine.model import Model, PassOptions, Taps, reader_of, runner_of
from ...engine.prompts.reader import Prompt
from ...engine.results import Distribution
from ...engine.running.backward import Objective, check_backward_fits, differentiate
from ...engine.traces.recording import positions_in, side_of, trace_of
from ...engine.traces.trace import Trace
from ...support import checks
from ...support.errors import InputError
from ...support.foreign import as_python
from ...support.progress import progress_bar
from ..answers import Answers
from ..interventions.experiment import Corruption, Experiment, OneOrMore, PatchOptions
from ..interventions.sites import Sites
from ..interventions.sweep import Sweep
from ..metrics import FLAT_KL, NAMES, Metric, MetricChoice
from ..probes import Probe

Target: TypeAlias = MetricChoice | Distribution | Answers


@dataclass(frozen=True, eq=False, repr=False)
class Gradients(Mapping[str, Floats]):
    """The gradient of `metric` at each tap, by name. `trace` has the taps' own values."""

    metric: float
    trace: Trace
    _gradients: Trace

    def __getitem__(self, name: str) -> Floats:
        return self._gradients[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._gradients)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise InputError("Gradients hold an array for each tap. Read one, as in result[tap].")

    def __len__(self) -> int:
        return len(self._gradients)

    def __repr__(self) -> str:
        return f"<Gradients of {self.metric:.4g} at {len(self)} taps>"


def gradients(
    model: Model,
    prompt: Prompt,
    metric: Target | None = None,
    taps: Taps | None = None,
    *,
    answers: Answers | None = None,
    pos: Positions = None,
    **options: Unpack[PassOptions],
) -> Gradients:
    """The gradient of a metric at each tap that names or patterns select, by one backward pass.

    Args:
        metric: As for `sweep`. By default a pair's logit difference, or one answer's log-probability.
            With no `answers`, it may be a `Distribution`, for the KL divergence from that; a
            function of all the logits, [pos, vocab]; or the answers themselves.
        answers: The right token, or a (right, wrong) pair. Either may be a set.
        pos: Keep only these positions of the result.
    """
    checks.keywords(options, PassOptions)
    runner = runner_of(model)
    ids = reader_of(model).read(prompt, options)
    edits = edits_of_each(options.get("edits"))(0)
    chosen, reference = _metric_and_reference(model, ids, as_python(metric), answers)
    reads_all = callable(metric) and answers is None
    watched = runner.taps("*" if taps is None else taps)
    rows = None if pos is None else positions_in(side_of(ids, watched), pos)
    objective = Objective(ids, edits, partial(chosen, reference=reference), reads_all, rows=rows)
    if chosen.probe:
        objective = replace(chosen.probe.reading(runner, ids).objective(ids, edits), rows=rows)
    (found,) = differentiate(runner, [objective], watched)
    value = np.float32(chosen.measure(found.logits, 0, reference)) if chosen.name else found.metric
    trace, slopes = trace_of(model, found.sequence.ids, found.sequence), found.gradients
    if rows is not None:
        slopes = {name: x.take(rows, model.taps[name].position_axis) for name, x in slopes.items()}
    return Gradients(float(value), trace, replace(trace, _values=slopes))


def saliency(
    model: Model,
    prompt: Prompt,
    metric: Target | None = None,
    *,
    answers: Answers | None = None,
    pos: Positions = None,
    method: Literal["gradient_times_input", "norm"] = "norm",
    of: Literal["source", "target"] | None = None,
    **options: Unpack[PassOptions],
) -> Grid:
    """How much each input token matters to the metric, by the gradient at its embedding: [pos].

    By default that is the gradient's length, which has no sign. "gradient_times_input" has one, which
    says what scaling the embedding up would do, and not whether the token is evidence for the answer.
    For an encoder-decoder model, the tokens are those `of` the source, unless that is "target".
    """
    wanted = checks.choice("of", of or "source", ("source", "target"))
    of_source = wanted == "source" and "encoder.embed" in model.taps
    tap = "encoder.embed" if of_source else "embed"
    is_signed = checks.choice("method", method, ("gradient_times_input", "norm")) != "norm"
    found = gradients(model, prompt, metric, tap, answers=answers, pos=pos, **options)
    gradient, trace = found[tap], found.trace
    tokens = trace.source_tokens if of_source and trace.source_tokens else trace.tokens
    values = (gradient * trace[tap]).sum(-1) if is_signed else np.linalg.norm(gradient, axis=-1)
    return Grid(
        values=values,
        title="Saliency",
        quantity="gradient × embedding" if is_signed else "length of the gradient",
        row_axis="token",
        rows=[visible(tokens[i]) for i in trace.positions or range(len(gradient))],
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
    **options: Unpack[PatchOptions],
) -> Sweep:
    """An estimate of `patch`, with the same arguments, from one backward pass.

    Each cell is the unpatched metric plus its gradient times the patch's change. That is good for
    small changes, such as one head's, and poor for large ones, such as an early residual stream's.
    A metric that is a function must be differentiable in the logits.
    """
    experiment = Experiment(model, clean, corrupt, answers, options, is_differentiated=True)
    sites = Sites(experiment, over, options)
    if experiment.metric.name == "kl" and not experiment.denoises:
        raise InputError(f"{FLAT_KL} Use direction='denoise'.")
    values = np.empty(sites.shape, np.float32)
    title = f"Patching {sites.subject}, estimated"
    held = experiment.bytes_held(sites.taps)
    check_backward_fits(experiment.runner, experiment.largest_group(), sites.taps, held)
    with progress_bar(title, experiment.count, "prompt", options.get("progress", False)) as bar:
        for pairs in experiment.groups(sites.taps):
            objectives = [experiment.objective(pair.own) for pair in pairs]
            passes = differentiate(experiment.runner, objectives, sites.taps)
            for pair, found in zip(pairs, passes, strict=True):
                for row, tap in enumerate(sites.taps):
                    own, donor = pair.own.values[tap.name], pair.donor[tap.name]
                    move = np.subtract(donor, own, np.zeros_like(own), where=donor != own)
                    changes = sites.totals(pair, tap, found.gradients[tap.name] * move)
                    values[pair.own.index, row] = experiment.baselines[pair.own.index] + changes
            bar.update(len(pairs))
    return sites.result(values, title)


def _metric_and_reference(
    model: Model, ids: EncodedPrompt, metric: Any, answers: Any
) -> tuple[Metric, Floats | None]:
    """The reference is the log-probabilities that KL is measured from."""
    if isinstance(metric, Distribution):
        if len(metric.probs) != model.config.vocab_size:
            raise InputError("That distribution is over another vocabulary.")
        with np.errstate(divide="ignore"):
            return Metric(model, "kl", None, 1), np.log(metric.probs)
    is_name = isinstance(metric, str) and metric in NAMES
    if is_name and metric == "kl":
        raise InputError(
            f"{FLAT_KL} Give the distribution to compare with: metric=model.next(...)."
        )
    if answers is None and not is_name and not (callable(metric) or isinstance(metric, Probe)):
        metric, answers = None, metric
    return Metric.of_one_prompt(model, metric, answers, prompt=ids), None
