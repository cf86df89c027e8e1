"""The one way to run a model: these sequences, from this layer to that, and then the read-out.

It composes a family's `embed`, `block` and `unembed`, and skips what nobody will read.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from itertools import compress, groupby, pairwise
from typing import Any, cast

import numpy as np

from ...backends.partial_blocks import KeysCachedOps, KeysOnlyOps
from ...core.cache import KVCache
from ...core.config import Config
from ...core.edits import Edit, at_marks, checked_edits
from ...core.hooks import Hooks
from ...core.ingredients import Lacking, RunWithout
from ...core.marks import MASK, EncodedPrompt, encoded
from ...core.ops import Array, Ops
from ...core.run import Attachment, Run, Segment
from ...core.taps import Tap, matching
from ...core.weights import Source as WeightSource
from ...models import FAMILIES, stack
from ...models.family import Weights
from ...support.errors import GlassformerError, InputError, warn
from . import batching
from .architecture import Architecture
from .batching import batches, grouped
from .memory import check_fits
from .sequences import Prediction, Source, TokenSequence, predicting

_ROWS_WITH_LARGE_TAPS = 128  # attention's steps hold several copies of a chunk's scores
_LOGIT_ROWS = 96  # a block of logits for GPT-2 is 19 MB

SEES_ANSWERS = (
    "Without the mask, each position sees the token that it is to predict. Its scores therefore do "
    "not measure prediction."
)

# Called after each block of each chunk. The explorer answers short requests there, during a long one.
BETWEEN_BLOCKS = ContextVar[Callable[[], None]]("BETWEEN_BLOCKS", default=lambda: None)

_ignoring_fp_errors = np.errstate(all="ignore")  # non-finite logits are reported where used


class Runner:
    """A family's forward pass with its weights and a backend. It takes token ids, not text.

    The methods that take sequences read each one's unread tokens, as one batch.
    """

    def __init__(
        self,
        config: Config,
        ops: Ops,
        weights: Weights,
        attachments: Mapping[str, Attachment] | None = None,
        source: WeightSource | None = None,
    ) -> None:
        self.family = FAMILIES[config.family]
        self.config, self.ops, self.weights = config, ops, weights
        self.attachments = dict(attachments or {})
        self.source = source  # the files, if the weights are a checkpoint's own
        self.architecture = Architecture(self.family, config, weights, self.attachments)

    def but(self, *, ops: Ops | None = None, weights: Weights | None = None) -> "Runner":
        """A runner of the same taps, with other ops or weights."""
        runner = copy.copy(self)
        runner.ops, runner.weights = ops or self.ops, weights or self.weights
        runner.source = None
        return runner

    def taps(self, patterns: str | Iterable[str]) -> list[Tap]:
        return matching(self.architecture.taps, patterns)

    def sequence(
        self,
        prompt: EncodedPrompt | Sequence[int],
        edits: Edit | Iterable[Edit] | None = (),
        record: Sequence[Tap] = (),
        *,
        reach: int | None = None,
        keep_cache: bool = False,
        rows: Sequence[int] | None = None,
        watch: Callable[[Array], Array] | None = None,
        more: Sequence[int] = (),
    ) -> TokenSequence:
        """A prompt to be read. With `keep_cache`, it may go on, up to `reach` tokens, or be shared.

        `rows` are the positions to record, if not all. `watch` marks recorded values for gradients.
        `more` tokens follow the prompt, and edits mean what they would if those had been generated.
        """
        prompt, config = encoded(prompt), self.config
        edits = [at_marks(edit, prompt, self.architecture.taps) for edit in checked_edits(edits)]
        reach = reach or len(prompt) + len(more)
        if config.kind == "encoder-decoder" and not prompt.source:
            raise InputError("This is an encoder-decoder model, so it needs a source to read.")
        if more and config.kind == "masked":
            raise InputError("A masked model's answer must be one token, as it fills one mask.")
        if more and reach > config.context:
            raise InputError(
                f"The prompt and its answer do not fit the context of {config.context:,} tokens."
            )
        hooks = None
        if edits or record:
            taps = self.architecture.taps
            lacking = self.architecture.lacking(edits)
            hooks = Hooks(
                taps, config, self.ops, prompt, reach, record, edits, rows, watch, lacking
            )
            check_fits(config, (), [prompt.rows], hooks.applied)
        cache, source = KVCache(reach, transient=not keep_cache), Source(prompt.source)
        sequence = TokenSequence(
            [*prompt.ids, *more], cache, hooks, 0, source, self._is_causal(hooks)
        )
        if config.kind == "masked":
            masks = prompt.marks.get(MASK, ())
            sequence.masks = masks if isinstance(masks, tuple) else (masks,)
        return sequence

    def logits(self, sequences: Sequence[TokenSequence]) -> Array:
        """All logits, [row, vocab]. Nothing is skipped or split, so gradients can flow through it."""
        segments = self._unread(sequences)
        x = self._blocks(self._embed(segments), segments, range(self.config.n_layers), whole=True)
        _mark_read(sequences)
        return self.unembed(x, segments)

    def streams(
        self,
        sequences: Sequence[TokenSequence],
        depths: Iterable[int],
        first: int = 0,
        x: Array = None,
    ) -> Iterator[Array]:
        """The residual stream after each of these rising numbers of blocks, in one pass.

        `x` is what enters layer `first`. Without it, the pass begins at the tokens.
        """
        segments = self._unread(sequences)
        x = self._embed(segments) if x is None else x
        for done, depth in pairwise([first, *depths]):
            x = self._blocks(x, segments, range(done, depth))
            yield x
        _mark_read(sequences)

    def record(self, sequences: Sequence[TokenSequence], x: Array = None) -> None:
        """Runs as far as the recorded taps need. If the final stream `x` is at hand, from there."""
        if x is None:
            (x,) = self.streams(sequences, [max(self._depth(own.hooks) for own in sequences)])
        for sequence in sequences:
            own, x = x[: len(sequence)], x[len(sequence) :]
            recorded = sequence.hooks.recorded if sequence.hooks else ()
            if any(self.architecture.depths[tap.name] > self.config.n_layers for tap in recorded):
                self.unembed(own, sequence.at())

    def predict(
        self,
        sequences: Sequence[TokenSequence],
        rows: Sequence[int],
        first: int = 0,
        x: Array = None,
    ) -> Iterator[Prediction]:
        """What follows each of a sequence's last `rows` tokens, or what fills its mask.

        Of the last block, the other positions need only their keys and values, unless taps are read.
        """
        segments = self._unread(sequences)
        x = self._embed(segments) if x is None else x
        last = range(self.config.n_layers - 1, self.config.n_layers)
        x = self._blocks(x, segments, range(first, last.start))
        if all(sequence.is_causal for sequence in sequences):
            predictions = self._predict_ends(x, segments, rows, last)
        else:
            if self.config.kind != "masked" and max(rows) > 1:
                warn(SEES_ANSWERS)
            wanted, parts = predicting(sequences, rows)
            if any(segment.hooks for segment in segments):
                x = self._blocks(x, segments, last)[wanted]
            else:
                self._blocks(x, segments, last, KeysOnlyOps)
                x = self._blocks(x[wanted], parts, last, KeysCachedOps)
            predictions = self.predict_from(x, parts)
        _mark_read(sequences)
        return predictions

    def predict_from(self, x: Array, at: Sequence[Segment]) -> Iterator[Prediction]:
        """`unembed`, a few rows at a time, so that the logits never exist all at once."""
        for rows, chunk in self._chunks(at, _LOGIT_ROWS, self.config.n_layers):
            logits = self.unembed(x[rows], chunk)
            normalizers = self.ops.numpy(self.ops.log_sum_exp(logits)).ravel().tolist()
            yield from map(Prediction, self.ops.numpy(logits), normalizers)

    @_ignoring_fp_errors
    def unembed(self, x: Array, at: Sequence[Segment] = ()) -> Array:
        """The logits of any residual vectors, [row, d_model], through the final norm.

        With `at`, from `TokenSequence.at`, each row has a position, where its edits and taps hold.
        """
        at = at or [Segment([0] * len(x), 0, KVCache(len(x)))]
        logits = self._by_variant(at, lambda x, run: self.family.unembed(x, self.weights, run), x)
        if len(logits) != len(x):
            raise GlassformerError(
                f"The family's unembed must keep every row: it made {len(logits)} of {len(x)}. It "
                "is given only the rows whose logits are wanted, which may be of several texts."
            )
        return logits

    def _predict_ends(
        self, x: Array, segments: Sequence[Segment], rows: Sequence[int], last: range
    ) -> Iterator[Prediction]:
        early, late, is_late, is_wanted = [], [], [], []
        for segment, count in zip(segments, rows, strict=True):
            length = len(segment)
            cut = 0 if self._depth(segment.hooks) == last.stop else length - count
            early.append(segment.part(0, cut))
            late.append(segment.part(cut, length))
            is_late += [False] * cut + [True] * (length - cut)
            is_wanted += [False] * (length - count - cut) + [True] * count
        if not all(is_late):
            self._blocks(x[~np.array(is_late)], early, last, KeysOnlyOps)
            x = x[np.array(is_late)]
        return compress(self.predict_from(self._blocks(x, late, last), late), is_wanted)

    def _depth(self, hooks: Hooks | None) -> int:
        """How many blocks must run on every row, for the taps that a trace or an Apply sees."""
        seen = [*hooks.recorded, *hooks.applied] if hooks else []
        depths = (self.architecture.depths[tap.name] for tap in seen)
        return min(max(depths, default=0), self.config.n_layers)

    def _unread(self, sequences: Sequence[TokenSequence]) -> list[Segment]:
        if self.config.kind == "encoder-decoder":
            self._encode(sequences)
        return [sequence.unread() for sequence in sequences]

    @_ignoring_fp_errors
    def _encode(self, sequences: Sequence[TokenSequence]) -> None:
        """Runs the encoder on each source that has not been read. It always takes a source whole."""
        waiting = {s.source: s.hooks for s in sequences if s.source.cache is None}
        alike = (own for _, own in groupby(waiting, lambda source: _lacking(waiting[source])))
        for sources in (b for own in alike for b in batches(own, lambda source: len(source.ids))):
            segments = [
                Segment(
                    s.ids, 0, KVCache(len(s.ids), transient=True), waiting[s], KVCache(len(s.ids))
                )
                for s in sources
            ]
            cast("Any", self.family).encode(self.weights, self._run(segments))
            for source, segment in zip(sources, segments, strict=True):
                source.cache = segment.source

    def _run(self, segments: Sequence[Segment], wrap: Callable[[Ops], Any] | None = None) -> Run:
        """The segments must all lack the same ingredients."""
        ops, lacking = wrap(self.ops) if wrap else self.ops, _lacking(segments[0].hooks)
        lacking |= {(name, None) for name in self.config.without}
        if lacking:
            return RunWithout(ops, segments, self.attachments, lacking, self.config.parallel)
        return Run(ops, segments, self.attachments)

    def _by_variant(
        self, segments: Sequence[Segment], step: Callable[[Array, Run], Array], x: Array = None
    ) -> Array:
        """Takes a step on each stretch of the batch that lacks the same ingredients."""
        stretches, parts, start = _alike(segments), [], 0
        if len(stretches) == 1:
            return step(x, self._run(segments))
        for stretch in stretches:
            stop = start + sum(map(len, stretch))
            parts.append(step(None if x is None else x[start:stop], self._run(stretch)))
            start = stop
        return self.ops.concatenate(parts)

    def _is_causal(self, hooks: Hooks | None) -> bool:
        return self.architecture.is_causal and all(name != "mask" for name, _ in _lacking(hooks))

    @_ignoring_fp_errors
    def _embed(self, segments: Sequence[Segment]) -> Array:
        return self._by_variant(segments, lambda _, run: self.family.embed(self.weights, run))

    @_ignoring_fp_errors
    def _blocks(
        self,
        x: Array,
        segments: Sequence[Segment],
        layers: range,
        wrap: Callable[[Ops], Any] | None = None,
        *,
        whole: bool = False,
    ) -> Array:
        """Each layer takes a long prompt a chunk at a time, which bounds what a block holds."""
        self.architecture.check_loop()
        limit = len(x) if whole else _rows_at_once(segments)
        chunks = [
            (rows, self._run(chunk, wrap)) for rows, chunk in self._chunks(segments, limit, 0)
        ]
        between_blocks = BETWEEN_BLOCKS.get()

        def block(x: Array, weights: object, run: Run) -> Array:
            parts = []
            for rows, own in chunks:
                part = x if len(chunks) == 1 else x[rows]
                parts.append(self.family.block(part, weights, own.in_block(run.layer)))
                between_blocks()
            return parts[0] if len(parts) == 1 else self.ops.concatenate(parts or [x])

        skipped = set(range(self.config.n_layers)).difference(layers)
        run = Run(self.ops, segments, self.attachments, skipped)
        return stack.run_blocks(x, self.weights.blocks, block, run)

    def _chunks(
        self, segments: Sequence[Segment], limit: int, depth: int
    ) -> Iterator[tuple[slice, list[Segment]]]:
        """The rows in batches of at most `limit`. An Apply past `depth` gets its prompt whole."""
        pieces = []
        for segment in filter(len, segments):
            applied = segment.hooks.applied if segment.hooks else []
            is_whole = any(self.architecture.depths[tap.name] > depth for tap in applied)
            if len(segment) <= limit or is_whole or not self._is_causal(segment.hooks):
                pieces.append(segment)
            else:
                pieces += [segment.part(i, i + limit) for i in range(0, len(segment), limit)]
        start = 0
        for chunk in (chunk for own in _alike(pieces) for chunk in grouped(own, len, limit)):
            stop = start + sum(map(len, chunk))
            yield slice(start, stop), chunk
            start = stop


def _lacking(hooks: Hooks | None) -> Lacking:
    return hooks.lacking if hooks else frozenset()


def _alike(segments: Sequence[Segment]) -> list[list[Segment]]:
    return [list(own) for _, own in groupby(segments, lambda segment: _lacking(segment.hooks))]


def _rows_at_once(segments: Sequence[Segment]) -> int:
    long = (segment for segment in segments if len(segment) > _ROWS_WITH_LARGE_TAPS)
    if any(segment.hooks and segment.hooks.has_large_taps for segment in long):
        return min(batching.ROWS_PER_PASS, _ROWS_WITH_LARGE_TAPS)
    return batching.ROWS_PER_PASS


def _mark_read(sequences: Sequence[TokenSequence]) -> None:
    for sequence in sequences:
        sequence.mark_read()
