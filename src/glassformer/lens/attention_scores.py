"""Why a head looks where it does: its score for one key, split among the earlier parts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from ..core.capabilities import require_support
from ..core.edits import Edit, edits_of_each
from ..core.marks import EncodedPrompt
from ..core.ops import Ops
from ..display.text import visible
from ..engine.model import Model, PassOptions, reader_of, runner_of
from ..engine.prompts.reader import Prompt
from ..engine.running.memory import check_fits
from ..engine.running.passes import recorded_taps
from ..engine.traces.recording import positions_in
from ..support import checks
from ..support.errors import InputError
from .attribution import Parts
from .stacks import Stack, attention_of
from .stream import By, Stream, taps_to_split


@dataclass(frozen=True, eq=False, repr=False)
class AttentionAttribution:
    """The values of `by_query` sum to `score`, and so do those of `by_key`."""

    score: float  # as in the tap `scores`
    weight: float  # the attention weight that it gives
    query: int
    key: int
    by_query: Parts  # what was written at the query's position, against the whole key
    by_key: Parts  # what was written at the key's position, against the whole query

    def __repr__(self) -> str:
        return f"{self.by_query!r}\n\n{self.by_key!r}"

    def _repr_html_(self) -> str:
        return self.by_query._repr_html_() + self.by_key._repr_html_()


def attribute_attention(
    model: Model,
    prompt: Prompt,
    layer: int,
    head: int,
    *,
    query: int | str | None = None,
    key: int | str | None = None,
    kind: Stack = "decoder",
    by: By = "head",
    centred: bool = True,
    **options: Unpack[PassOptions],
) -> AttentionAttribution:
    """Split a head's attention score exactly among the parts that wrote its query, and its key.

    Args:
        query: A position or a mark. By default the last position, or the mask.
        key: A position or a mark. By default the key with the highest score.
        kind: As for `attention`.
        centred: Softmax ignores what raises all of a query's scores alike. So each part is measured
            against its mean over the keys that the query sees, and the mean score is one more part,
            "offset".
    """
    edits = edits_of_each(options.get("edits"))(0)
    require_support(model.config, "attribute_attention", edits)
    checks.keywords(options, PassOptions)
    checks.choice("by", by, ("layer", "head", "neuron"))
    name, ids = attention_of(model, kind, layer), reader_of(model).read(prompt, options)
    head = checks.index("head", head, model.config.n_heads)
    return Scores(model, ids, edits, [name]).split(name, head, query, key, by, centred)


class Scores:
    """One run, from which any score of these attentions, such as "blocks.5.attn", can be split."""

    def __init__(
        self, model: Model, prompt: EncodedPrompt, edits: Sequence[Edit], names: Iterable[str]
    ) -> None:
        runner = runner_of(model)
        own = [f"{name}.{tap}" for name in names for tap in ("*q", "*k", "scores", "pattern")]
        taps = runner.taps([*taps_to_split(model, edits), *own])
        check_fits(model.config, taps, [prompt.rows])
        (values,) = recorded_taps(runner, [runner.sequence(prompt, edits, taps)])
        self._stream = Stream(model, values, prompt, edits)

    def split(
        self,
        name: str,
        head: int,
        query: int | str | None,
        key: int | str | None,
        by: By = "head",
        centred: bool = True,
    ) -> AttentionAttribution:
        model, prompt, values = self._stream.model, self._stream.prompt, self._stream.values
        tap = model.taps[f"{name}.scores"]
        queries, keys = prompt.side(tap.in_source), prompt.side(tap.keys_in_source)
        if query is None:
            query = -1 if tap.in_source else runner_of(model).sequence(prompt).predicting(1).start
        query = _one(queries, query, "query")
        scores = values[tap.name][head, query]
        key = int(scores.argmax()) if key is None else _one(keys, key, "key")
        if not np.isfinite(scores[key]):
            raise InputError(
                f"The query at {query} cannot see the key at {key}, so it has no score."
            )
        weight = float(values[f"{name}.pattern"][head, query, key])
        start, end = (
            f"{visible(model.tokenizer.token_text(side.ids[pos]))} ({pos})"
            for side, pos in ((queries, query), (keys, key))
        )
        subject = f"Head {tap.layer}.{head}'s score of {scores[key]:.2f} from {start} to {end}"
        sides = _Head(self._stream, name, head).split(query, key, by, centred)
        if centred:
            subject += f", which is {scores[key] - sides[0]['offset']:+.2f} from its mean"
        by_query, by_key = (
            Parts(
                values=np.array(list(parts.values()), np.float32),
                labels=list(parts),
                title=f"{subject}: by {side}",
            )
            for side, parts in zip(("query", "key"), sides, strict=True)
        )
        return AttentionAttribution(float(scores[key]), weight, query, key, by_query, by_key)


def _one(prompt: EncodedPrompt, selection: int | str, name: str) -> int:
    if len(found := positions_in(prompt, selection, name)) != 1:
        raise InputError(f"{name} must be one position, and {selection!r} is {len(found)}.")
    return found[0]


class _Head:
    """Follows one head's scores back through its projections to the residual stream."""

    def __init__(self, stream: Stream, name: str, head: int) -> None:
        self._stream, self._name = stream, name
        model = stream.model
        self._units = {"q": head, "k": head // (model.config.n_heads // model.config.n_kv_heads)}
        tap, runner = model.taps[f"{name}.q"], runner_of(model)
        weights: Any = runner.weights
        blocks = weights.encoder.blocks if tap.in_source else runner.architecture.blocks
        self._attention = getattr(blocks[tap.layer or 0], name.rpartition(".")[2])
        hooks = runner.sequence(stream.prompt, stream.edits).hooks
        taken = {name for name, n in (hooks.lacking if hooks else ()) if n in (None, tap.layer)}
        self._lacking = taken | set(model.config.without)

    def split(self, query: int, key: int, by: By, centred: bool) -> list[dict[str, float]]:
        """The parts by the query, and by the key."""
        values, name, head = self._stream.values, self._name, self._units["q"]
        scale = self._attention.rule.without(self._lacking.__contains__).scale
        rotated = "rot_" if f"{name}.rot_q" in values else ""
        q, k = (values[f"{name}.{rotated}{x}"][:, self._units[x]].astype(float) for x in "qk")
        scores = values[f"{name}.scores"][head, query].astype(float)
        seen = np.flatnonzero(np.isfinite(scores))
        keys = slice(seen[0], seen[-1] + 1)
        mixture = np.zeros(len(scores))  # of the scores, which is what is split
        mixture[key] = 1
        if centred:
            mixture[seen] -= 1 / len(seen)
        target = float(mixture[seen] @ scores[seen])

        more = {}
        beyond = target - scale * mixture @ k @ q[query]
        if self._attention.rule.soft_cap:
            more["soft cap"] = beyond
        elif any(getattr(self._attention, kind, None) for kind in ("bias", "alibi")):
            more["position bias"] = beyond
        sides = [
            self._side("q", slice(query, query + 1), scale * (mixture @ k)[None], by) | more,
            self._side("k", keys, scale * mixture[keys, None] * q[query], by) | more,
        ]
        for parts in sides:
            if self._stream.edits:
                parts["edits"] = target - sum(parts.values())
            if centred:
                parts["offset"] = scores[key] - target
        return sides

    def _side(self, side: str, rows: slice, compared: np.ndarray, by: By) -> dict[str, float]:
        """`compared` is the direction at the head's queries or keys as they are multiplied."""
        name, stream, weights = self._name, self._stream, self._stream.model.weights
        unit, count = self._units[side], stream.values[f"{name}.{side}"].shape[1]
        direction = np.zeros((len(compared), count, compared.shape[1]))
        direction[:, unit] = compared
        direction = direction * stream.gain(f"{name}.rot_{side}", rows)
        rotary = getattr(self._attention, "rotary", None)
        if rotary and "positions" not in self._lacking:  # the transpose turns the other way
            direction = Ops().rotate(direction, rotary.table(-np.arange(rows.start, rows.stop)))
        direction, _ = stream.through_norm(f"{name}.{side}_norm", rows, direction)
        own = (direction * stream.gain(f"{name}.{side}", rows))[:, unit]
        reads = own @ weights[f"{name}.W_{side.upper()}"][unit].T
        if side == "k" and name.endswith("cross_attn"):
            parts = stream.split("encoder.out", rows, reads, by).in_order()
        else:
            parts = stream.split_input(name, rows, reads, by).in_order()
        if (bias := f"{name}.b_{side.upper()}") in weights:
            parts[f"{side} bias"] = float((own @ weights[bias][unit]).sum())
        return parts
