"""A loaded model: everything that a user can ask of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from types import MappingProxyType
from typing import Unpack

import numpy as np

from ..core import checks
from ..core.cache import Cache
from ..core.edits import Edit
from ..core.errors import InputError
from ..core.ops import Array
from ..core.probe import Probe
from ..core.run import Segment
from ..core.taps import OUTPUT, Tap, all_taps, matching
from ..core.weights import Floats
from ..text.chat_template import Message
from .generation import Batch, Generation, GenerationOptions, History, Job, Prefill, make_piece
from .named_weights import NamedWeights
from .network import ROWS_PER_PASS, Network, grouped, last_rows
from .prompts import Prompt, PromptOptions, PromptReader, listed
from .results import Completion, Distribution, Piece, Scores
from .sampling import Sampling, SamplingOptions
from .scoring import score
from .trace import Trace, check_fits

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
        self, name: str, revision: str | None, network: Network, reader: PromptReader
    ) -> None:
        self.name, self.revision = name, revision
        self.config, self.tokenizer = network.config, reader.tokenizer
        self.backend, self.precision = network.ops.name, network.ops.precision
        self.threads = network.ops.threads
        self._network, self._reader = network, reader

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.backend}, {self.precision}, {self.threads} threads>"

    @property
    def taps(self) -> Mapping[str, Tap]:
        """Every value that can be read or edited, by name, in the order of the forward pass."""
        return MappingProxyType(all_taps(self.config))

    @cached_property
    def weights(self) -> Mapping[str, Floats]:
        """The checkpoint's weights by name, such as "W_E" or "blocks.0.attn.W_Q"."""
        return NamedWeights(self._network.stored, self.config)

    def logits(self, prompt: Prompt, **options: Unpack[PassOptions]) -> Floats:
        """Each position's score for every token that could follow it: [pos, vocab]."""
        checks.keywords(options, PassOptions)
        return self._network.forward([self._segment(self._read(prompt, options), options)])

    def next(self, prompt: Prompt, **options: Unpack[NextOptions]) -> Distribution:
        """The distribution of the next token. By default it is the model's own.

        `repetition_penalty`, `logit_bias`, `temperature`, `top_k`, `top_p` and `min_p` reshape it in
        that order.
        """
        checks.keywords(options, NextOptions)
        sampling, ops = self._sampling(options), self._network.ops
        ids = self._read(prompt, options)
        (logits,) = ops.numpy(self._network.next_logits([self._segment(ids, options)]))
        probs = sampling.probabilities(logits[: self.tokenizer.vocab_size], ids, ops)
        return Distribution(np.pad(probs, (0, len(logits) - len(probs))), self.tokenizer)

    def score(self, prompt: Prompt, **options: Unpack[PassOptions]) -> Scores:
        """The log-probability of each token that has something before it."""
        return self.score_many([prompt], **options)[0]

    def score_many(self, prompts: Iterable[Prompt], **options: Unpack[PassOptions]) -> list[Scores]:
        """`score` for each prompt, in batches."""
        checks.keywords(options, PassOptions)
        texts = [self._read(prompt, options) for prompt in listed(prompts)]
        scored = score(self._network, [(ids, self._probe(len(ids), options)) for ids in texts])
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
        record = matching(self.config, "*" if taps is None else taps)
        texts = [self._read(prompt, options) for prompt in listed(prompts)]
        check_fits(self.config, record, [len(ids) for ids in texts])
        probes = [self._new_probe(len(ids), len(ids), record, options) for ids in texts]
        segments = [
            Segment(ids, 0, Cache(len(ids), transient=True), probe)
            for ids, probe in zip(texts, probes, strict=True)
        ]
        unembeds: list[Callable[[], Floats]] = []
        for group in grouped(segments, lambda segment: len(segment.ids), ROWS_PER_PASS):
            x, _ = self._network.residuals(group, [len(segment.ids) for segment in group])
            for segment, last in zip(group, last_rows(group), strict=True):
                rows = self._network.ops.copy(x[last + 1 - len(segment.ids) : last + 1])
                unembeds.append(partial(self._unembed, rows, segment.ids, segment.probe))
                if set(record) & set(OUTPUT):
                    unembeds[-1]()
        return list(map(self._trace, texts, probes, unembeds))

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

    def chat_prompt(self, messages: Iterable[Message], *, reply: bool = True) -> list[int]:
        """The ids that the model's chat template makes of [{"role": ..., "content": ...}, ...].

        With `reply`, they end where the assistant's answer is to begin.
        """
        return self._reader.require_chat().encode(messages, reply=reply)

    def _stream(
        self, prompt: Prompt, options: GenerateOptions, history: History | None = None
    ) -> Iterator[Piece]:
        (job,) = self._jobs([prompt], options, history)
        if job.completion:
            return iter([make_piece("", [], [], job.completion)])
        return self._pieces([job], 1)

    def generate_many(
        self, prompts: Iterable[Prompt], *, batch_size: int = 32, **options: Unpack[GenerateOptions]
    ) -> list[Completion]:
        """`generate` for each prompt, with up to `batch_size` running at once.

        Repeats of a prompt are separate samples, and share one pass over it.
        """
        jobs = self._jobs(listed(prompts), options)
        for _ in self._pieces(jobs, checks.whole("batch_size", batch_size, 1)):
            pass
        return [job.completion for job in jobs if job.completion]

    def _pieces(self, jobs: Iterable[Job], batch_size: int) -> Iterator[Piece]:
        batch = Batch(self._network, batch_size)
        for job in jobs:
            batch.add(job)
        while batch:
            yield from (job.advance(answer, self._network.ops) for job, answer in batch.predict())

    def _jobs(
        self, prompts: Sequence[Prompt], options: GenerateOptions, history: History | None = None
    ) -> list[Job]:
        checks.keywords(options, GenerateOptions)
        settings = Generation(self._sampling(options), **checks.only(options, GenerationOptions))
        record = matching(self.config, options.get("taps") or ())
        texts = [tuple(self._read(prompt, options)) for prompt in prompts]
        reaches = [settings.reach(len(ids), self.config.context) for ids in texts]
        check_fits(self.config, record, reaches)
        samples = Counter[tuple[int, ...]]()
        prefills = defaultdict[tuple[int, ...], Prefill](Prefill)
        jobs = []
        for ids, reach in zip(texts, reaches, strict=True):
            probe = self._new_probe(len(ids), reach, record, options)
            if settings.slide and (record or probe.depends_on_position):
                raise InputError(
                    "slide moves positions, so it cannot go with taps or edits of them."
                )
            shares = settings.cache and not probe.is_observed
            job = Job(
                ids,
                settings,
                self._reader,
                probe,
                sample=samples[ids],
                prefill=prefills[ids] if shares else None,
                history=history if shares and not probe.depends_on_position else None,
                make_trace=self._trace if record else None,
            )
            jobs.append(job)
            samples[ids] += 1
        return jobs

    def _sampling(self, options: SamplingOptions) -> Sampling:
        sampling = Sampling(**checks.only(options, SamplingOptions))
        sampling.check_fits(min(self.tokenizer.vocab_size, self.config.vocab_size))
        return sampling

    def _read(self, prompt: Prompt, options: PromptOptions) -> list[int]:
        return self._reader.read(prompt, **checks.only(options, PromptOptions))

    def _new_probe(
        self, length: int, reach: int, record: Sequence[Tap], options: PassOptions
    ) -> Probe:
        edits = options.get("edits") or ()
        return Probe(self.config, self._network.ops, length, reach, record=record, edits=edits)

    def _probe(self, length: int, options: PassOptions) -> Probe:
        return self._new_probe(length, length, (), options)

    def _segment(self, ids: list[int], options: PassOptions) -> Segment:
        return Segment(ids, 0, Cache(len(ids), transient=True), self._probe(len(ids), options))

    def _unembed(self, x: Array, ids: Sequence[int], probe: Probe | None) -> Floats:
        return self._network.ops.numpy(self._network.unembed(x, [Segment(ids, 0, Cache(0), probe)]))

    def _trace(
        self, ids: list[int], probe: Probe, unembed: Callable[[], Floats] | None = None
    ) -> Trace:
        return Trace(
            model=self.name,
            revision=self.revision,
            precision=self.precision,
            config=self.config,
            ids=ids,
            tokens=[self.tokenizer.token_text(token) for token in ids],
            prompt=self.tokenizer.decode(i for i in ids if i < self.tokenizer.vocab_size),
            edits=probe.edits,
            _values=probe.values(),
            _unembed=unembed,
        )
