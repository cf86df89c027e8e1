"""The one way to run a model: these sequences, from this layer to that, and then the read-out.

It composes a family's `embed`, `block` and `unembed`, and skips what nobody will read.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from itertools import compress, groupby, islice, pairwise
from operator import attrgetter
from typing import Any, cast

import numpy as np

from ...core.cache import KVCache
from ...core.config import Config, MaskedConfig
from ...core.edits import Edit, at_marks, checked_edits
from ...core.hooks import Hooks
from ...core.marks import MASK, marks_of, source_of
from ...core.ops import Array, Ops
from ...core.run import Attachment, Keys, KeysCached, Run, Segment
from ...core.taps import Tap, matching
from ...core.weights import Floats, Ints, Loaded
from ...models.family import Family, Weights
from ...support.errors import GlassformerError, InputError
from . import batching
from .anatomy import Anatomy
from .batching import batches, grouped
from .memory import check_fits
from .replaying import Replayer, Stepper
from .sequences import Prediction, Source, TokenSequence

_ROWS_WITH_LARGE_TAPS = 128  # attention's steps hold several copies of a chunk's scores
_LOGIT_ROWS = 96  # a block of logits for GPT-2 is 19 MB

# Called after each block of each chunk. The explorer answers short requests there, during a long one.
BETWEEN_BLOCKS = ContextVar[Callable[[], None]]("BETWEEN_BLOCKS", default=lambda: None)

_ignoring_fp_errors = np.errstate(all="ignore")  # non-finite logits are reported where used


class Runner:
    """A family's forward pass with its weights and a backend. It takes token ids, not text.

    The methods that take sequences read each one's unread tokens, as one batch.
    """

    def __init__(
        self,
        family: Family[Config, Weights],
        config: Config,
        ops: Ops,
        weights: Weights,
        attachments: Mapping[str, Attachment] | None = None,
    ) -> None:
        self.family, self.config, self.ops, self.weights = family, config, ops, weights
        self._attachments = dict(attachments or {})
        self.anatomy = Anatomy(family, config, weights, self._attachments)
        self._replayer: Replayer | None = None

    def attach(self, attachments: Mapping[str, Attachment]) -> "Runner":
        """A runner that also passes these taps' values through these functions."""
        attached = dict(self._attachments)
        for name, function in attachments.items():
            attached[name] = _chained(attached[name], function) if name in attached else function
        return Runner(self.family, self.config, self.ops, self.weights, attached)

    def with_weights(self, config: Config, weights: Weights) -> "Runner":
        return Runner(self.family, config, self.ops, weights, self._attachments)

    def on(self, ops: Ops) -> "Runner":
        """A runner with other ops, which compute with the same prepared weights."""
        runner = copy.copy(self)
        runner.ops, runner._replayer = ops, None
        return runner

    def replaying(self) -> "Runner":
        """A runner for one job of decoding, which records the family's code when it first can."""
        runner = self.on(self.ops)
        is_plain = self.anatomy.is_causal and not self._attachments
        if is_plain and Replayer.can_record(self.family, self.weights, self.ops):
            runner._replayer = Replayer(self.family, self.weights, self.config.context, self.ops)
        return runner

    def only(self, tokens: Sequence[int]) -> "Runner":
        """A runner whose logits are these tokens' alone, which is far less work."""
        runner = self.on(self.ops)
        selected: dict[str, Any] = {"unembed": self.ops.select(self.weights.unembed, tokens)}
        if bias := getattr(self.weights, "logit_bias", None):
            selected["logit_bias"] = replace(
                bias, loaded=Loaded(bias.loaded.weight[..., list(tokens)])
            )
        runner.weights = replace(cast("Any", self.weights), **selected)
        return runner

    def taps(self, patterns: str | Iterable[str]) -> list[Tap]:
        return matching(self.anatomy.taps, patterns)

    def sequence(
        self,
        ids: Sequence[int],
        edits: Edit | Iterable[Edit] | None = (),
        record: Sequence[Tap] = (),
        *,
        reach: int | None = None,
        keep_cache: bool = False,
        rows: Sequence[int] | None = None,
        watch: Callable[[Array], Array] | None = None,
    ) -> TokenSequence:
        """A prompt to be read. With `keep_cache`, it may go on, up to `reach` tokens, or be shared.

        `rows` are the positions to record, if not all. `watch` marks recorded values for gradients.
        """
        edits = [at_marks(edit, marks_of(ids)) for edit in checked_edits(edits)]
        reach, source = reach or len(ids), source_of(ids)
        if self.anatomy.has_encoder and not source:
            raise InputError("This is an encoder-decoder model, so it needs a source to read.")
        hooks = None
        if edits or record:
            taps = self.anatomy.taps
            hooks = Hooks(
                taps,
                self.config,
                self.ops,
                len(ids),
                reach,
                record,
                edits,
                rows,
                watch,
                len(source),
            )
            check_fits(self.config, (), [len(ids) + len(source)], hooks.applied)
        cache = KVCache(reach, transient=not keep_cache)
        sequence = TokenSequence(list(ids), cache, hooks, 0, Source(source), self.anatomy.is_causal)
        if isinstance(self.config, MaskedConfig):
            masks = marks_of(ids).get(MASK, ())
            sequence.masks = masks if isinstance(masks, tuple) else (masks,)
        return sequence

    def continued(
        self,
        ids: Sequence[int],
        more: Sequence[int],
        edits: Sequence[Edit],
        record: Sequence[Tap],
        watch: Callable[[Array], Array] | None = None,
    ) -> TokenSequence:
        """A prompt with tokens after it. Edits mean what they would if those had been generated."""
        if more and isinstance(self.config, MaskedConfig):
            raise InputError("A masked model's answer must be one token, as it fills one mask.")
        if len(ids) + len(more) > self.config.context:
            raise InputError(
                f"The prompt and its answer do not fit the context of {self.config.context:,} tokens."
            )
        sequence = self.sequence(ids, edits, record, reach=len(ids) + len(more), watch=watch)
        sequence.ids += more
        return sequence

    @_ignoring_fp_errors
    def forward(self, sequences: Sequence[TokenSequence]) -> Array:
        """All logits, [row, vocab], by the family's own `forward`."""
        logits = self.family.forward(self.weights, self._run(self._unread(sequences)))
        for sequence in sequences:
            sequence.mark_read()
        return logits

    def all_logits(self, ids: Sequence[int], edits: Sequence[Edit]) -> Floats:
        return self.ops.numpy(self.forward([self.sequence(ids, edits)]))

    def run(
        self, sequences: Sequence[TokenSequence], layers: range | None = None, x: Array = None
    ) -> Array:
        """The residual stream after `layers`, given the one before them, or from the tokens.

        By default it stops after the last layer that is recorded, or that a function looks at.
        """
        segments = self._unread(sequences)
        if layers is None:
            layers = range(max(self._depth(segment.hooks) for segment in segments))
        x = self._blocks(self._embed(segments) if x is None else x, segments, layers)
        for sequence in sequences:
            sequence.mark_read()
        return x

    def streams(self, sequences: Sequence[TokenSequence]) -> list[Array]:
        """The residual stream that enters each block, and the one that leaves the last."""
        segments = self._unread(sequences)
        streams = [self._embed(segments)]
        for layer in range(self.config.n_layers):
            streams.append(self._blocks(streams[-1], segments, [layer]))
        for sequence in sequences:
            sequence.mark_read()
        return streams

    def record(self, sequences: Sequence[TokenSequence]) -> None:
        """Runs as far as the recorded taps need, which may be through the read-out."""
        x = self.run(sequences)
        for sequence in sequences:
            own, x = x[: len(sequence)], x[len(sequence) :]
            self.finish_recording(own, sequence)

    def finish_recording(self, x: Array, sequence: TokenSequence) -> None:
        """Reads out the sequence's final stream, if a tap that it records comes after the blocks."""
        recorded = sequence.hooks.recorded if sequence.hooks else ()
        if any(self.anatomy.depths[tap.name] > self.config.n_layers for tap in recorded):
            self.logits(x, sequence)

    def predict(
        self,
        sequences: Sequence[TokenSequence],
        rows: Sequence[int],
        first: int = 0,
        x: Array = None,
    ) -> Iterator[Prediction]:
        """What follows each of a sequence's last `rows` tokens, or what fills its mask.

        `x` is what enters layer `first`.
        """
        segments = self._unread(sequences)
        last = self.config.n_layers - 1
        is_plain = x is None and all(rows)
        if is_plain and self._replayer and (predictions := self._replayer.predict(sequences)):
            return predictions
        x = self._embed(segments) if x is None else x
        if not self.anatomy.is_causal:
            return self._predict_both_ways(sequences, segments, rows, first, x)

        # Of the last block, the other positions need only their keys and values.
        early, late, is_late, is_wanted = [], [], [], []
        for segment, count in zip(segments, rows, strict=True):
            length = len(segment)
            cut = 0 if self._depth(segment.hooks) > last else length - count
            early.append(segment.part(0, cut))
            late.append(segment.part(cut, length))
            is_late += [False] * cut + [True] * (length - cut)
            is_wanted += [False] * (length - count - cut) + [True] * count
        if not all(is_late):
            x = self._blocks(x, segments, range(first, last))
            self._blocks(x[~np.array(is_late)], early, [last], keys="only")
            x, first = x[np.array(is_late)], last
        x = self._blocks(x, late, range(first, last + 1))
        for sequence in sequences:
            sequence.mark_read()
        return compress(self._predictions(x, late), is_wanted)

    def stepper(self, sequence: TokenSequence) -> Stepper | None:
        """A short way to decode a lone sequence, if it can be replayed: each call reads a token."""
        return self._replayer.stepper(sequence) if self._replayer else None

    def predict_early(
        self,
        sequences: Sequence[TokenSequence],
        rows: Sequence[int],
        depths: Sequence[int],
        translate: Callable[[int, Array], Array],
    ) -> Iterator[Iterator[Prediction]]:
        """`predict` by the logit lens, after each of these rising numbers of blocks, in one pass."""
        segments = self._unread(sequences)
        wanted, parts = _predicting(sequences, segments, rows)
        x = self._embed(segments)
        for done, depth in pairwise([0, *depths]):
            x = self._blocks(x, segments, range(done, depth))
            yield self._predictions(translate(depth, x[wanted]), parts)
        for sequence in sequences:
            sequence.mark_read()

    def read_out(
        self, x: Array, sequence: TokenSequence | None = None, positions: Sequence[int] = ()
    ) -> Iterator[Prediction]:
        """The final norm and the unembedding of any residual vectors, [row, d_model].

        With a sequence, each row stands at one of its `positions`, where its edits and taps hold.
        """
        return self._predictions(x, self._segments_at(len(x), sequence, positions))

    def logits(
        self, x: Array, sequence: TokenSequence | None = None, positions: Sequence[int] = ()
    ) -> Floats:
        """`read_out`, as one array: [row, vocab]."""
        return self.ops.numpy(self.unembed(x, sequence, positions))

    def unembed(
        self, x: Array, sequence: TokenSequence | None = None, positions: Sequence[int] = ()
    ) -> Array:
        """`logits`, as the backend's own array."""
        return self._unembed(x, self._segments_at(len(x), sequence, positions))

    def logprobs(self, sequences: Iterable[TokenSequence]) -> Iterator[Floats]:
        """For each sequence, the log-probability of every token but its first."""
        for batch in batches(sequences, attrgetter("rows")):
            targets = [sequence.ids[1:] for sequence in batch]
            for sequence in batch:
                # Nothing follows the last token, so it is read only for the sake of an Apply.
                if len(sequence) > 1 and sequence.is_causal and not sequence.is_observed:
                    sequence.ids.pop()
            predictions = self.predict(batch, [len(sequence) for sequence in batch])
            for sequence, tokens in zip(batch, targets, strict=True):
                own = zip(islice(predictions, len(sequence)), [*tokens, None], strict=False)
                logprobs = [
                    prediction.checked(sequence.edits, position).logprob(token)
                    for position, (prediction, token) in enumerate(own)
                    if token is not None
                ]
                yield np.array(logprobs, np.float32)

    def _predict_both_ways(
        self,
        sequences: Sequence[TokenSequence],
        segments: Sequence[Segment],
        rows: Sequence[int],
        first: int,
        x: Array,
    ) -> Iterator[Prediction]:
        """`predict`, where a position needs the keys and values of later ones too."""
        wanted, parts = _predicting(sequences, segments, rows)
        last = self.config.n_layers - 1
        x = self._blocks(x, segments, range(first, last))
        if any(segment.hooks for segment in segments):
            x = self._blocks(x, segments, [last])[wanted]
        else:
            self._blocks(x, segments, [last], keys="only")
            x = self._blocks(x[wanted], parts, [last], keys="cached")
        for sequence in sequences:
            sequence.mark_read()
        return self._predictions(x, parts)

    def _depth(self, hooks: Hooks | None) -> int:
        """How many blocks must run on every row, for the taps that a trace or an Apply sees."""
        seen = [*hooks.recorded, *hooks.applied] if hooks else []
        depths = (self.anatomy.depths[tap.name] for tap in seen)
        return min(max(depths, default=0), self.config.n_layers)

    def _segments_at(
        self, rows: int, sequence: TokenSequence | None, positions: Sequence[int]
    ) -> list[Segment]:
        sequence = sequence or TokenSequence([0] * rows, KVCache(rows), None)
        segments = []
        whole = Segment(sequence.ids, 0, sequence.cache, sequence.hooks)
        for _, stretch in groupby(enumerate(positions or range(rows)), lambda p: p[1] - p[0]):
            consecutive = [position for _, position in stretch]
            segments.append(whole.part(consecutive[0], consecutive[-1] + 1))
        return segments

    def _unread(self, sequences: Sequence[TokenSequence]) -> list[Segment]:
        if self.anatomy.has_encoder:
            self._encode(sequences)
        return [sequence.unread() for sequence in sequences]

    @_ignoring_fp_errors
    def _encode(self, sequences: Sequence[TokenSequence]) -> None:
        """Runs the encoder on each source that has not been read. It always takes a source whole."""
        waiting = {s.source: s.hooks for s in sequences if s.source.cache is None}
        for sources in batches(waiting, lambda source: len(source.ids)):
            segments = [
                Segment(
                    s.ids, 0, KVCache(len(s.ids), transient=True), waiting[s], KVCache(len(s.ids))
                )
                for s in sources
            ]
            cast("Any", self.family).encode(self.weights, self._run(segments))
            for source, segment in zip(sources, segments, strict=True):
                source.cache = segment.source

    def _run(self, segments: Sequence[Segment], keys: Keys = "new") -> Run:
        return Run(self.ops, segments, self._attachments, keys=keys)

    def _embed(self, segments: Sequence[Segment]) -> Array:
        return self.family.embed(self.weights, self._run(segments))

    @_ignoring_fp_errors
    def _unembed(self, x: Array, segments: Sequence[Segment]) -> Array:
        logits = self.family.unembed(x, self.weights, self._run(segments))
        if len(logits) != len(x):
            raise GlassformerError(
                f"The family's unembed must keep every row: it made {len(logits)} of {len(x)}. It "
                "is given only the rows whose logits are wanted, which may be of several texts."
            )
        return logits

    @_ignoring_fp_errors
    def _blocks(
        self, x: Array, segments: Sequence[Segment], layers: Sequence[int], keys: Keys = "new"
    ) -> Array:
        """Each layer takes a long prompt a chunk at a time, which bounds what a block holds."""
        limit = batching.ROWS_PER_PASS
        if any(
            s.hooks and s.hooks.has_large_taps and len(s) > _ROWS_WITH_LARGE_TAPS for s in segments
        ):
            limit = min(limit, _ROWS_WITH_LARGE_TAPS)
        chunks = list(self._chunks(x, segments, limit, 0))
        runs = [self._run(chunk, keys) for _, chunk in chunks]
        streams = [stream for stream, _ in chunks]
        between_blocks = BETWEEN_BLOCKS.get()
        for layer in layers:
            block = self.weights.blocks[layer]
            for i, run in enumerate(runs):
                try:  # noqa: SIM105 (suppress would show in a token's time)
                    streams[i] = self.family.block(streams[i], block, run.in_block(layer))
                except KeysCached:
                    pass
                between_blocks()
        return streams[0] if len(streams) == 1 else self.ops.concatenate(streams or [x])

    def _predictions(self, x: Array, segments: Sequence[Segment]) -> Iterator[Prediction]:
        """A few rows at a time, so that the logits never exist all at once."""
        for stream, chunk in self._chunks(x, segments, _LOGIT_ROWS, self.config.n_layers):
            logits = self._unembed(stream, chunk)
            normalizers = self.ops.numpy(self.ops.log_sum_exp(logits)).ravel().tolist()
            yield from map(Prediction, self.ops.numpy(logits), normalizers)

    def _chunks(
        self, x: Array, segments: Sequence[Segment], limit: int, depth: int
    ) -> Iterator[tuple[Array, list[Segment]]]:
        """The rows in batches of at most `limit`. An Apply past `depth` gets its prompt whole."""
        if 0 < len(x) <= limit:
            yield x, [segment for segment in segments if segment.ids]
            return
        pieces = []
        for segment in filter(len, segments):
            applied = segment.hooks.applied if segment.hooks else []
            is_whole = any(self.anatomy.depths[tap.name] > depth for tap in applied)
            step = limit if self.anatomy.is_causal and not is_whole else len(segment)
            pieces += [segment.part(i, i + step) for i in range(0, len(segment), step)]
        start = 0
        for chunk in grouped(pieces, len, limit):
            stop = start + sum(map(len, chunk))
            yield x[start:stop], chunk
            start = stop


def _predicting(
    sequences: Sequence[TokenSequence], segments: Sequence[Segment], counts: Sequence[int]
) -> tuple[Ints, list[Segment]]:
    """The batch's rows at which predictions are read, and the parts of the segments that they are."""
    rows: list[int] = []
    parts, first_row = [], 0
    for sequence, segment, count in zip(sequences, segments, counts, strict=True):
        positions = sequence.predicting(count)
        start, stop = positions.start - segment.position, positions.stop - segment.position
        rows += range(first_row + start, first_row + stop)
        parts.append(segment.part(start, stop))
        first_row += len(segment)
    return np.array(rows, np.int64), parts


def _chained(first: Attachment, second: Attachment) -> Attachment:
    return lambda x, run: second(first(x, run), run)
