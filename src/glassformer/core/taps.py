"""Taps: the values that a forward pass names, with their axes and meanings."""

import difflib
import fnmatch
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..support.checks import listing
from ..support.errors import MissingNameError
from .config import Config
from .spellings import resolved


@dataclass(frozen=True)
class Tap:
    name: str
    axes: tuple[str, ...]
    meaning: str
    layer: int | None = None  # the block that it is in
    _features: int = field(default=0, repr=False)  # of a sparse autoencoder

    @property
    def position_axis(self) -> int:
        return 1 if "query" in self.axes else 0

    @property
    def in_source(self) -> bool:
        """Whether its positions are those of an encoder's source, and not of the target."""
        return self.name.startswith("encoder.") or self.name.endswith(
            ("cross_attn.k", "cross_attn.v")
        )

    @property
    def keys_in_source(self) -> bool:
        return self.name.startswith("encoder.") or ".cross_attn." in self.name

    def shape(self, config: Config, positions: int, source: int | None = None) -> tuple[int, ...]:
        """For a prompt of that many positions, and a source of as many unless its length is given."""
        source = source or positions
        heads = config.n_kv_heads if self.name.endswith(CACHED) else config.n_heads
        sizes = {"head": heads, "vocab": config.vocab_size, "feature": self._features}
        sizes |= dict.fromkeys(("pos", "query"), source if self.in_source else positions)
        sizes["key"] = source if self.keys_in_source else positions
        sizes |= {axis: int(axis) for axis in self.axes if axis.isdigit()}
        return tuple(sizes[axis] if axis in sizes else getattr(config, axis) for axis in self.axes)


# Keys and values. With grouped-query attention, their head axis counts KV heads.
CACHED: tuple[str, ...] = (".k", ".v", ".rot_k", ".k_input", ".v_input")
CACHED += tuple(f".k_norm.{step}" for step in ("scale", "normalized", "out"))
# Many times the size of the residual stream.
LARGE = (".scores", ".pattern", ".result", ".q_input", ".k_input", ".v_input")
# Computed only when they are asked for by name, so `*` leaves them out.
ON_REQUEST = (".result", ".q_input", ".k_input", ".v_input", ".mlp_in")

FEATURES = "sae.acts"  # after the name of the tap that a sparse autoencoder rebuilds

_STREAM = ("pos", "d_model")
_HEADS = ("pos", "head", "d_head")
_COPIES = ("pos", "head", "d_model")
_PAIRS = ("head", "query", "key")
_NEURONS = ("pos", "d_mlp")
_COLUMN = ("pos", "1")

# What the usual names mean. A model's taps are whichever its forward pass names, here or not.
_GLOSSARY = {
    "embed": (_STREAM, "Each token's embedding"),
    "pos_embed": (_STREAM, "Each position's embedding"),
    "type_embed": (_STREAM, "The embedding of which sentence of a pair a token is in"),
    "resid_pre": (_STREAM, "The residual stream entering the block"),
    "norm.mean": (_COLUMN, "The mean of the norm's input"),
    "norm.scale": (_COLUMN, "The standard deviation, or root mean square, that it is divided by"),
    "norm.normalized": (_STREAM, "The input centred and divided, before gain and bias"),
    "norm.out": (_STREAM, "The norm's output"),
    "head_norm.scale": (("pos", "head", "1"), "The root mean square of each head's query or key"),
    "head_norm.normalized": (_HEADS, "That query or key divided by it, before the gain"),
    "head_norm.out": (_HEADS, "The normed query or key"),
    "uncapped_logits": (("pos", "vocab"), "The logits before their soft cap"),
    "attn.q_input": (_COPIES, "Each head's own copy of the stream, for its query"),
    "attn.k_input": (_COPIES, "Likewise for its key"),
    "attn.v_input": (_COPIES, "Likewise for its value"),
    "attn.q": (_HEADS, "Queries"),
    "attn.k": (_HEADS, "Keys"),
    "attn.v": (_HEADS, "Values"),
    "attn.rot_q": (_HEADS, "Queries, turned by their positions"),
    "attn.rot_k": (_HEADS, "Keys, turned by their positions"),
    "attn.scores": (_PAIRS, "Query times key, scaled and masked"),
    "attn.pattern": (_PAIRS, "Attention weights: the softmax of the scores"),
    "attn.z": (_HEADS, "Each head's mixture of values"),
    "attn.result": (_COPIES, "Each head's write to the residual stream"),
    "attn_out": (_STREAM, "All heads' writes, plus the bias"),
    "resid_mid": (_STREAM, "The residual stream after attention"),
    "cross_attn.q": (_HEADS, "Queries, from the target"),
    "cross_attn.k": (_HEADS, "Keys, from the encoder's output"),
    "cross_attn.v": (_HEADS, "Values, from the encoder's output"),
    "cross_attn.scores": (_PAIRS, "A target's query times a source's key, scaled"),
    "cross_attn.pattern": (_PAIRS, "How each target position weighs the source's positions"),
    "cross_attn.z": (_HEADS, "Each head's mixture of the source's values"),
    "cross_attn.result": (_COPIES, "Each head's write to the residual stream"),
    "cross_attn_out": (_STREAM, "What cross-attention writes to the residual stream"),
    "resid_cross": (_STREAM, "The residual stream after cross-attention"),
    "out": (_STREAM, "The encoder's output, which cross-attention reads"),
    "mlp_in": (_STREAM, "The feed-forward layer's own copy of the stream"),
    "mlp.pre": (_NEURONS, "The neurons before the activation function"),
    "mlp.pre_linear": (_NEURONS, "What a gated layer multiplies the activations by"),
    "mlp.post": (_NEURONS, "The neurons' outputs"),
    "mlp_out": (_STREAM, "The feed-forward layer's write to the residual stream"),
    "resid_post": (_STREAM, "The residual stream leaving the block"),
    "transform": (_STREAM, "The neurons between a masked model's last block and its final norm"),
    "logits": (("pos", "vocab"), "A score for every next token"),
}
OWN_MEANING = "A value that this model names"
# Why a model would lack a tap that others have.
_ABSENCES = {
    "pos_embed": "brings positions in during attention: see attn.rot_q, or else attn.scores",
    "rot_q": "does not turn queries and keys by their positions: see pos_embed, or else attn.scores",
    "rot_k": "does not turn queries and keys by their positions: see pos_embed, or else attn.scores",
    "mean": "has RMS norms, which subtract no mean",
    "resid_mid": "runs attention and the MLP side by side, with no stream between them",
    "pre_linear": "has no gate in its MLP",
}
_BLOCK = re.compile(r"^(?:encoder\.)?blocks\.(-?\d{1,9}|\*)\.")


def describe(
    name: str, shape: tuple[int, ...], config: Config, positions: int, source: int | None = None
) -> Tap:
    """The tap of this name, given its shape for that many positions."""
    block = _BLOCK.match(name)
    layer = int(block[1]) if block else None
    if name.endswith(f".{FEATURES}"):
        return Tap(name, ("pos", "feature"), "A sparse autoencoder's features", layer, shape[1])
    kind = re.sub(r"^ln\w*\.", "norm.", _BLOCK.sub("", name).removeprefix("encoder."))
    kind = re.sub(r"^attn\.[qk]_norm\.", "head_norm.", kind)
    axes, meaning = _GLOSSARY.get(kind, ((), OWN_MEANING))
    for tap in (Tap(name, axes, meaning, layer), Tap(name, _PAIRS, meaning, layer)):
        if tap.shape(config, positions, source) == shape:
            return tap
    # Its axes are known only by their sizes. One that fits no name is called by its size.
    names = {config.vocab_size: "vocab", config.d_mlp: "d_mlp", config.d_model: "d_model"}
    if len(shape) > 2:
        names = {config.d_model: "d_model", config.d_head: "d_head"}
    later = [names.get(size, str(size)) for size in shape[1:]]
    if later and shape[1] == config.n_heads and (len(shape) > 2 or later[0].isdigit()):
        later[0] = "head"
    return Tap(name, ("pos", *later), meaning, layer)


def matching(
    taps: Mapping[str, Tap], patterns: str | Iterable[str], *, to_edit: bool = False
) -> list[Tap]:
    """The taps that names or `*` patterns select. Those `ON_REQUEST` must be named."""
    found: dict[str, Tap] = {}
    is_one = isinstance(patterns, str) or not isinstance(patterns, Iterable)
    for given in [patterns] if is_one else patterns:
        pattern = resolved(given, taps, to_edit=to_edit)
        names = [pattern] if pattern in taps else _matches(taps, pattern)
        if not names:
            raise MissingNameError(f"No tap matches {pattern!r}. {_advice(taps, pattern)}")
        found |= {name: taps[name] for name in names}
    return list(found.values())


def _matches(taps: Iterable[str], pattern: str) -> list[str]:
    names = filter(re.compile(fnmatch.translate(pattern)).match, taps)
    if pattern.endswith(("result", "input", "_in")):
        return list(names)
    return [name for name in names if not name.endswith(ON_REQUEST)]


def _advice(taps: Mapping[str, Tap], pattern: str) -> str:
    word = pattern.rpartition(".")[2]
    if word in _ABSENCES and not any(name.rpartition(".")[2] == word for name in taps):
        return f"This model {_ABSENCES[word]}."
    block = _BLOCK.match(pattern)
    stack = (tap for name, tap in taps.items() if name.startswith(pattern.partition(".")[0]))
    last = max((tap.layer or 0 for tap in stack), default=0)
    if block and block[1] != "*" and not 0 <= int(block[1]) <= last:
        return f"This model's blocks are numbered from 0 to {last}."
    names = list(dict.fromkeys(_BLOCK.sub(block[0] if block else "blocks.*.", n) for n in taps))
    near = [name for name in names if word in name.split(".")]
    near = near[:4] or difflib.get_close_matches(pattern[:100], names, n=3, cutoff=0.5)
    if near:
        return f"Did you mean {listing([repr(name) for name in near])}?"
    return "Names look like 'embed', 'blocks.0.attn.pattern' and 'logits'; model.taps lists them."
