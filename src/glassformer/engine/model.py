"""A loaded model: everything that a user can ask of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any, Unpack

import numpy as np

from ..core import checks
from ..core.edits import Apply, Edit, checked_edits, frozen
from ..core.errors import InputError, warn
from ..core.foreign import as_python
from ..core.lazy import lazy
from ..core.ops import Array
from ..core.taps import Tap
from ..core.weights import Floats
from ..text.chat_template import Message
from .generation import (
    Generation,
    GenerationOptions,
    Job,
    PrefixCache,
    generate,
    make_piece,
    samples_together,
)
from .memory import check_fits
from .named_weights import NamedWeights
from .prompts import Prompt, PromptOptions, PromptReader, about_prompt
from .reloading import Origin
from .results import Completion, Distribution, Piece, Scores
from .runner import ROWS_PER_PASS, Runner, grouped
from .sampling import SamplingOptions
from .sequences import TokenSequence
from .trace import Trace

Taps = str | Iterable[str]


class PassOptions(PromptOptions, total=False):
    edits: Sequence[Edit]


class NextOptions(PassOptions, SamplingOptions, total=False):
    pass


class GenerateOptions(NextOptions, GenerationOptions, total=False):
    taps: Taps  # to record, in the completion's trace


class Model:
    """Made by `glassformer.load`. It keeps nothing between calls, so threads can share it.

    A prompt is a str or a list of token ids. Every method takes these keywords:

        edits=[]         changes to make to taps on the way
        bos=False        put the start token first; an empty prompt always starts from it
        special=False    read "<|endoftext|>" in a text as that token
        truncate=False   keep the end of a prompt that is longer than the context
    """

    def __init__(
        self, name: str, revision: str | None, runner: Runner, reader: PromptReader
    ) -> None:
        self.name, self.revision = name, revision
        self.config, self.tokenizer = runner.config, reader.tokenizer
        self.backend, self.precision = runner.ops.name, runner.ops.precision
        self.threads = runner.ops.threads
        self._runner, self._reader = runner, reader
        self._origin: Origin | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the way to load the model again, not its weights."""
        if self._origin is None:
            raise InputError(f"{self!r} was not loaded from files, so it cannot be pickled.")
        return Origin.load, (self._origin,)

    def __copy__(self) -> "Model":
        return self  # it never changes

    def __deepcopy__(self, memo: object) -> "Model":
        return self

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.backend}, {self.precision}, {self.threads} threads>"

    @property
    def taps(self) -> Mapping[str, Tap]:
        """Every value that can be read or edited, by name, in the order of the forward pass."""
        return MappingProxyType(self._runner.anatomy.taps)

    @lazy
    def weights(self) -> Mapping[str, Floats]:
        """The checkpoint's weights by name, such as "W_E" or "blocks.0.attn.W_Q"."""
        return NamedWeights(self._runner.anatomy.weights)

    def logits(self, prompt: Prompt, **options: Unpack[PassOptions]) -> Floats:
        """Each position's score for every token that could follow it: [pos, vocab]."""
        checks.keywords(options, PassOptions)
        return self._logits(self._reader.read(prompt, options), options.get("edits"))

    def next(self, prompt: Prompt, **options: Unpack[NextOptions]) -> Distribution:
        """The distribution of the next token. By default it is the model's own.

        `repetition_penalty`, `logit_bias`, `temperature`, `top_k`, `top_p` and `min_p` reshape it in
        that order.
        """
        checks.keywords(options, NextOptions)
        sampling = self._reader.sampling(options)
        ids = self._reader.read(prompt, options)
        sequence = self._runner.sequence(ids, options.get("edits"))
        (prediction,) = self._runner.predict([sequence], [1])
        logits = prediction.checked(sequence.edits).logits
        probs = sampling.probabilities(logits[: self.tokenizer.vocab_size], ids, self._runner.ops)
        return Distribution(np.pad(probs, (0, len(logits) - len(probs))), self.tokenizer)

    def score(self, prompt: Prompt, **options: Unpack[PassOptions]) -> Scores:
        """The log-probability of each token that has something before it."""
        return self.score_many([prompt], **options)[0]

    def score_many(self, prompts: Iterable[Prompt], **options: Unpack[PassOptions]) -> list[Scores]:
        """`score` for each prompt, in batches."""
        checks.keywords(options, PassOptions)
        texts = self._reader.read_many(prompts, options)
        scored = self._runner.logprobs(self._sequences(texts, checked_edits(options.get("edits"))))
        return [Scores(*pair, self.tokenizer) for pair in zip(texts, scored, strict=True)]

    def trace(
        self, prompt: Prompt, taps: Taps | None = None, **options: Unpack[PassOptions]
    ) -> Trace:
        """Run the model and keep the taps that names or `*` patterns select.

        By default that is all but `attn.result`.
        """
        return self.trace_many([prompt], taps, **options)[0]

    def trace_many(
        self, prompts: Iterable[Prompt], taps: Taps | None = None, **options: Unpack[PassOptions]
    ) -> list[Trace]:
        """`trace` for each prompt, in batches."""
        checks.keywords(options, PassOptions)
        record = self._runner.taps("*" if taps is None else taps)
        texts = self._reader.read_many(prompts, options)
        edits = frozen(checked_edits(options.get("edits")))
        applied = self._runner.taps(edit.tap for edit in edits if isinstance(edit, Apply))
        check_fits(self.config, record, [len(ids) for ids in texts], applied)
        batches = grouped(self._sequences(texts, edits, record), len, ROWS_PER_PASS)
        return [trace for batch in batches for trace in self._traces(batch, record)]

    def generate(self, prompt: Prompt, **options: Unpack[GenerateOptions]) -> Completion:
        """Continue the prompt. Beside the keywords of `next`, it takes:

        max_tokens=40      the most tokens to add
        presence_penalty=0, frequency_penalty=0   OpenAI's penalties on the tokens generated so far
        seed=None          the same seed gives the same text
        stop=[]            strings that end the text, and are left out of it
        ignore_eos=False   go on through the end-of-text token
        cache=True         False recomputes every step from scratch
        slide=False        at the context's end, forget its older half and go on
        taps=[]            values to record, in the completion's `trace`
        """
        return self.generate_many([prompt], **options)[0]

    def stream(self, prompt: Prompt, **options: Unpack[GenerateOptions]) -> Iterator[Piece]:
        """`generate`, one token at a time. The pieces join to the same text."""
        return self._stream(prompt, options)

    def chat_prompt(
        self,
        messages: Iterable[Message],
        *,
        reply: bool = True,
        continue_final_message: bool = False,
        **template_arguments: Any,
    ) -> list[int]:
        """The ids that the model's chat template makes of [{"role": ..., "content": ...}, ...].

        With `reply`, they end where the assistant's answer is to begin. With
        `continue_final_message`, they end inside the last message, which the model goes on with.
        Other keywords go to the template, such as Qwen3's `enable_thinking=False`.
        """
        template = self._reader.require_chat()
        ids = template.encode(
            messages, reply=reply, continued=continue_final_message, arguments=template_arguments
        )
        for name in template_arguments:
            if name not in template.variables:
                warn(f"This model's chat template does not use {name}.")
        return ids

    def generate_many(
        self, prompts: Iterable[Prompt], *, batch_size: int = 32, **options: Unpack[GenerateOptions]
    ) -> list[Completion]:
        """`generate` for each prompt, with up to `batch_size` running at once.

        Repeats of a prompt are separate samples, and share one pass over it.
        """
        jobs = self._jobs(prompts, options)
        for _ in generate(
            self._runner, samples_together(jobs), checks.whole("batch_size", batch_size, 1)
        ):
            pass
        return [job.completion for job in jobs if job.completion]

    def _stream(
        self, prompt: Prompt, options: GenerateOptions, prefix: PrefixCache | None = None
    ) -> Iterator[Piece]:
        (job,) = self._jobs([prompt], options, prefix)
        if job.completion:
            return iter([make_piece("", [], [], job.completion)])
        return generate(self._runner, [job], 1)

    def _jobs(
        self,
        prompts: Iterable[Prompt],
        options: GenerateOptions,
        earlier: PrefixCache | None = None,
    ) -> list[Job]:
        checks.keywords(options, GenerateOptions)
        runner = self._runner
        reader = self._reader
        edits = frozen(checked_edits(options.get("edits")))
        chosen = checks.only(options, GenerationOptions)
        settings = Generation(reader.sampling(options), **chosen, is_reply=earlier is not None)
        record = runner.taps(taps) if (taps := as_python(options.get("taps"))) else []
        texts = [tuple(ids) for ids in reader.read_many(prompts, options)]
        reaches = [settings.reach(len(ids), self.config.context) for ids in texts]
        check_fits(self.config, record, reaches)
        samples = Counter[tuple[int, ...]]()
        prefixes = defaultdict[tuple[int, ...], PrefixCache](PrefixCache)
        make_trace = partial(trace_of, self) if record else None
        jobs = []
        for index, (ids, reach) in enumerate(zip(texts, reaches, strict=True)):
            with about_prompt(index, len(texts)):
                sequence = runner.sequence(
                    ids, edits, record, reach=reach, keep_cache=settings.cache
                )
            if settings.slide and (record or sequence.depends_on_position):
                raise InputError(
                    "slide moves positions, so it cannot go with taps or edits of them."
                )
            prefix = None
            if settings.cache and not sequence.is_observed:
                prefix = earlier if earlier and not sequence.depends_on_position else prefixes[ids]
            jobs.append(Job(runner, reader, sequence, settings, samples[ids], prefix, make_trace))
            samples[ids] += 1
        return jobs

    def _sequences(
        self, texts: Sequence[list[int]], edits: Sequence[Edit], record: Sequence[Tap] = ()
    ) -> list[TokenSequence]:
        """All are checked before any is run."""
        sequences = []
        for index, ids in enumerate(texts):
            with about_prompt(index, len(texts)):
                sequences.append(self._runner.sequence(ids, edits, record))
        return sequences

    def _traces(self, batch: Sequence[TokenSequence], record: Sequence[Tap]) -> Iterator[Trace]:
        runner, everything = self._runner, range(self.config.n_layers)
        reads_out = any(runner.anatomy.depths[tap.name] > len(everything) for tap in record)
        # An Apply's function must see each value once, so then the pass cannot be made again.
        has_function = any(isinstance(edit, Apply) for edit in batch[0].edits)
        x = runner.run(batch, everything if reads_out or has_function else None)
        for sequence in batch:
            own, x = x[: len(sequence)], x[len(sequence) :]
            if reads_out:
                runner.logits(own, sequence)
            logits: Callable[[], Floats] = _Rerun(self, sequence.ids, sequence.edits)
            if has_function:
                again = sequence.restarted(sequence.ids)
                logits = _ReadOut(runner, runner.ops.copy(own), again)
            yield trace_of(self, sequence.ids, sequence, logits)

    def _logits(self, ids: Sequence[int], edits: Sequence[Edit] | None) -> Floats:
        return self._runner.ops.numpy(self._runner.forward([self._runner.sequence(ids, edits)]))


@dataclass(frozen=True)
class _Rerun:
    """A trace's logits, by another pass. Once unpickled, it loads the model only if it is called."""

    model: Model | Origin
    ids: Sequence[int]
    edits: Sequence[Edit]

    def __call__(self) -> Floats:
        model = self.model.load() if isinstance(self.model, Origin) else self.model
        return model._logits(self.ids, self.edits)

    def __reduce__(self) -> tuple[Any, ...]:
        origin = self.model._origin if isinstance(self.model, Model) else None
        return _Rerun, (origin or self.model, self.ids, self.edits)

    def __deepcopy__(self, memo: object) -> "_Rerun":
        return self


@dataclass(frozen=True)
class _ReadOut:
    """A trace's logits, from its final residual stream. It is pickled as those logits."""

    runner: Runner
    x: Array
    sequence: TokenSequence

    def __call__(self) -> Floats:
        return self.runner.logits(self.x, self.sequence)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (np.asarray, self())


# The packages above the engine reach a model's insides through these, and in no other way.


def runner_of(model: Model) -> Runner:
    return model._runner


def reader_of(model: Model) -> PromptReader:
    return model._reader


def trace_of(
    model: Model,
    ids: list[int],
    sequence: TokenSequence,
    logits: Callable[[], Floats] | None = None,
) -> Trace:
    """What a sequence has recorded. `logits` computes those, if they are asked for."""
    return Trace(
        model=model.name,
        revision=model.revision,
        precision=model.precision,
        config=model.config,
        ids=list(ids),
        tokens=[model.tokenizer.token_text(token) for token in ids],
        prompt=model.tokenizer.decode(i for i in ids if i < model.tokenizer.vocab_size),
        edits=frozen(sequence.edits),
        _values=sequence.recorded(),
        _unembed=logits,
        _taps=model._runner.anatomy.taps,
    )
