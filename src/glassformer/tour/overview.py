"""The map: the whole model, with a lane for each token."""

from typing import Any

import numpy as np

from ..core.weights import Floats
from ..support.ranking import top_indices
from .lesson import Focus, Lesson, Stop, counted, quoted
from .survey import attention_received, sink_of

MOST_LANES = 14
_STRIPES = 8  # the numbers of a vector that shade its lane
_NEURONS = 4 * _STRIPES
_FAINT, _STRONG = 0.1, 0.6  # attention weights

# Each step of a block, and the tap that it ends in. A family may lack some.
_STEPS = (
    ("norm", "ln1.out"),
    ("attention", "attn_out"),
    ("add", "resid_mid"),
    ("norm", "ln2.out"),
    ("feed-forward", "mlp_out"),
    ("add", "resid_post"),
)


def overview(lesson: Lesson, focus: Focus) -> Stop:
    config = lesson.config
    data = lesson.cached(("map", focus.layer, focus.position), lambda: _numbers(lesson, focus))
    resting = ""
    if (sink := data["sink"]) is not None:
        resting = (
            f" Curves from {quoted(lesson.labels[sink])}, at position {sink}, are grey, "
            "because heads with nothing to do rest there."
        )
    sentences = [
        f"Each token runs along its own lane, through {counted(config.n_layers, 'block')}. Only "
        "attention moves anything between lanes. Click any part to look inside it.",
        f"A lane's stripes are the first {min(_STRIPES, config.d_model)} of its {config.d_model:,} "
        "numbers, each against the vector's usual size. Feed-forward shows the outputs of its first "
        f"{min(_NEURONS, config.d_mlp)} neurons, as they are.",
        f"A curve is the largest weight that any of a block's {counted(config.n_heads, 'head')} gives "
        f"to that pair, if it is at least {_FAINT:.0%}. Closed blocks show those of the chosen token, "
        f"and others of at least {_STRONG:.0%}. {resting}",
        "The best guess is what the model would say after the chosen token, if it ended at that block.",
    ]
    if lesson.has(focus.layer, "ln1_post.out"):
        sentences.append("This model also norms what attention and feed-forward add.")
    if lesson.architecture.is_parallel(focus.layer):
        sentences.append(
            "In this model, attention and feed-forward work side by side. Each reads a norm of the "
            "block's input, and one addition takes both results."
        )
    if hidden := len(lesson.ids) - len(data["lanes"]):
        sentences.append(
            f"There is room for {MOST_LANES} lanes, so the map leaves out {counted(hidden, 'token')}. "
            "The model reads them all. Click their row, or a token above, to move the lanes there."
        )
    return Stop(
        sentences, "text → tokens → vectors → blocks → probabilities → one more token", data
    )


def _numbers(lesson: Lesson, focus: Focus) -> dict[str, Any]:
    lanes, guesses = _lanes(lesson, focus), lesson.guesses(focus.position)
    values = lesson.block(focus.layer)
    steps = [(name, tap) for name, tap in _STEPS if tap in values]
    logits, probs = lesson.last_logits, lesson.softmax(lesson.last_logits)
    patterns = lesson.patterns(lanes)
    sink = sink_of(list(map(attention_received, patterns)))
    return {
        "lanes": lanes,
        "sink": None if sink is None else lanes[sink],
        "streams": _stripes(np.stack([stream[lanes] for stream in lesson.streams])),
        "links": [
            _links(pattern, lanes.index(focus.position), sink, layer == focus.layer)
            for layer, pattern in enumerate(patterns)
        ],
        "steps": [{"name": name, "stripes": _stripes(values[tap][lanes])} for name, tap in steps],
        "neurons": values["mlp.post"][lanes, :_NEURONS],
        "guesses": [{"label": lesson.label(token), "prob": prob} for token, prob in guesses],
        "top": [
            {"label": lesson.label(i), "logit": logits[i], "prob": probs[i]}
            for i in top_indices(probs, 5)
        ],
    }


def _lanes(lesson: Lesson, focus: Focus) -> list[int]:
    """The positions to draw: the first, a window around the focus, and the last."""
    ends = {0, len(lesson.ids) - 1}
    sizes = range(MOST_LANES, 0, -1)
    choices = (sorted(ends.union(lesson.window(focus.position, size))) for size in sizes)
    return next(lanes for lanes in choices if len(lanes) <= MOST_LANES)


def _stripes(vectors: Floats) -> Floats:
    usual = np.abs(vectors).mean(-1, keepdims=True)
    return np.round(vectors[..., :_STRIPES] / np.where(usual > 0, usual, 1), 2)


def _links(pattern: Floats, chosen: int, sink: int | None, is_open: bool) -> dict[str, Any]:
    """[head, lane, lane] -> each pair that is drawn, with its strongest head and that one's weight."""
    strongest = pattern.max(0)
    is_drawn = strongest >= _FAINT
    if not is_open:
        queries, keys = np.indices(strongest.shape)
        is_drawn &= (keys < queries) & (
            (queries == chosen) | ((strongest >= _STRONG) & (keys != sink))
        )
    queries, keys = np.nonzero(is_drawn)
    heads = pattern.argmax(0)[is_drawn]
    return {"queries": queries, "keys": keys, "heads": heads, "weights": strongest[is_drawn]}
