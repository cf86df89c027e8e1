"""Stops 9 to 13: how information moves between positions."""

import math
from dataclasses import asdict

import numpy as np

from ..core.marks import encoded
from ..display.text import percent
from ..lens import AttentionAttribution, Parts
from ..lens.attention_scores import Scores
from ..support.ranking import top_indices
from .lesson import Focus, Lesson, Stop, capped, counted, length, principal_plane, quoted

_MOST_TO_SPLIT = 128  # tokens, as the split holds every block's writes
_PLAIN = {
    "embed": "the token's embedding",
    "pos_embed": "the position's embedding",
    "q bias": "the head's own bias",
    "ln1 bias": "the norm's bias",
    "edits": "your edits",
}

# Not the model's numbers: a word alignment in a translation.
_ILLUSTRATION = {
    "english": ["I", "get", "up", "at", "6:30", "in", "the", "morning."],
    "german": ["Morgens", "stehe", "ich", "um", "halb", "sieben", "auf."],
    "links": [(0, 2), (1, 1), (2, 6), (3, 3), (4, 4), (4, 5), (5, 0), (6, 0), (7, 0)],
    "verb": [1, 6],
}


def why(lesson: Lesson, focus: Focus) -> Stop:
    link, real = lesson.survey.longest, None
    found = "This text is too short for a head to reach far. Try a longer one."
    if link:
        start = max(0, min(link.key - 1, link.query - 11))
        shown = slice(start, max(link.query + 1, start + 12))
        pattern = lesson.block(link.layer)["attn.pattern"][link.head, shown, shown]
        real = asdict(link) | {"start": start, "labels": lesson.labels[shown], "pattern": pattern}
        found = (
            f"In your text, head {link.layer}.{link.head} reaches back {link.query - link.key} tokens: "
            f"{quoted(lesson.labels[link.query])} gives {quoted(lesson.labels[link.key])} "
            f"{link.weight:.0%} of its attention."
        )
    return Stop(
        [
            "So far each position has been on its own. But words that belong together can stand far "
            "apart, as the German verb “stehe … auf” does. Attention lets a position fetch from any "
            "earlier one.",
            "It began in translation (Bahdanau et al., 2014), where a small network added two words' "
            "vectors and scored the sum. Transformers score a pair with a dot product instead.",
            found,
        ],
        "new vector = Σ (how much that word matters here) × (what it offers)",
        {"illustration": _ILLUSTRATION, "real": real},
    )


def hull(lesson: Lesson, focus: Focus) -> Stop:
    values, at, head = lesson.block(focus.layer), focus.position, focus.head
    first = lesson.first_key(focus)
    labels, shares = lesson.labels[first : at + 1], values["attn.pattern"][head, at, first : at + 1]
    plane, kept = principal_plane(lesson.qkv(focus)[2][first : at + 1])
    strongest = int(shares.argmax())
    band = f" This block sees only the latest {len(labels):,} positions." if first else ""
    return Stop(
        [
            f"Every position offers a value: a vector of {lesson.config.d_head} numbers. A head takes "
            f"a weighted average of them, with weights between 0 and 1 that sum to 1.{band}",
            "Such a mixture can never leave the shape that the values span, their convex hull. In head "
            f"{focus.layer}.{head}, {quoted(lesson.labels[at])} is pulled most towards "
            f"{quoted(labels[strongest])}, with {percent(shares[strongest])}.",
        ],
        "z = w₁·v₁ + w₂·v₂ + …,  each w ≥ 0,  w₁ + w₂ + … = 1",
        {
            "first": first,
            "labels": labels,
            "points": plane,
            "weights": shares,
            "mixture": shares @ plane,
            "kept": kept,
            "z": values["attn.z"][at, head],
        },
    )


def weights(lesson: Lesson, focus: Focus) -> Stop:
    values, at, head = lesson.block(focus.layer), focus.position, focus.head
    queries, keys, _ = lesson.qkv(focus)
    query, shares = queries[at], values["attn.pattern"][head, at, : at + 1]
    rule = lesson.rule(focus.layer)
    divisor, width = 1 / rule.scale, lesson.config.d_head
    first, rows = lesson.first_key(focus), []
    group = head * lesson.config.n_kv_heads // lesson.config.n_heads
    shown = sorted(first + key for key in top_indices(shares[first:], 10))
    for key in shown:
        vector = keys[key]
        dot = float(query.astype(np.float64) @ vector)
        rows.append(
            {
                "key": key,
                "label": lesson.labels[key],
                "vector": vector,
                "length": length(vector),
                "cosine": dot / (length(query) * length(vector) or 1),
                "dot": dot,
                "score": values["attn.scores"][head, at, key],
                "weight": shares[key],
            }
        )
    scaling = f"That is divided by {divisor:.4g}."
    if math.isclose(divisor, math.sqrt(width)):
        reason = f"the square root of the head's width, {width}, not of the model's"
        scaling = f"That is divided by {divisor:.4g}: {reason}."
    elif divisor == 1:
        scaling = f"Most models divide that by the square root of {width}; this one does not."
    score = f"|q|·|k|·cos θ / {divisor:.4g}"
    if cap := rule.soft_cap:
        scaling += f" Then tanh bends it, so that no score passes ±{cap:g}."
        score = f"{cap:g}·tanh({score} / {cap:g})"
    if slope := lesson.slope(focus):
        scaling += f" This head then takes off {slope:.3g} for each position of distance (ALiBi)."
        score += f" − {slope:.3g}·distance"
    return Stop(
        [
            "Three linear maps give each position a query (what it looks for), a key (what it can be "
            "found by) and a value (what it hands over)." + _rotary_sentence(lesson, focus),
            f"The query of {quoted(lesson.labels[at])} meets each key in a dot product: their lengths "
            "times the cosine of the angle between them, large when they point the same way. "
            f"{scaling} Softmax turns these scores into the weights.",
            *_why_it_looks(lesson, focus, int(shares.argmax())),
        ],
        f"score = {score},  weights = softmax(scores)",
        {
            "label": lesson.labels[at],
            "input": values["ln1.out"][at],
            "projected": {
                name: values[f"attn.{name}"][at, head if name == "q" else group] for name in "qkv"
            },
            "query": query,
            "length": length(query),
            "cap": cap,
            "slope": slope,
            "divisor": divisor,
            "rows": rows,
            "others": len(shares) - first - len(rows),
            "rest": max(0.0, 1 - sum(float(shares[key]) for key in shown)),
        },
    )


def _why_it_looks(lesson: Lesson, focus: Focus, key: int) -> list[str]:
    if not focus.position or len(lesson.ids) > _MOST_TO_SPLIT or lesson.lacking:
        return []
    name = f"blocks.{focus.layer}.attn"
    scores = lesson.cached(
        name, lambda: Scores(lesson.model, encoded(lesson.ids), lesson.edits, [name])
    )
    return [looking(scores.split(name, focus.head, focus.position, key), lesson.labels)]


def looking(found: AttentionAttribution, labels: list[str]) -> str:
    """Why a head looks where it does, in a sentence."""

    def leaders(parts: Parts) -> str:
        ranked = sorted(parts.top(len(parts.labels)), key=lambda part: -part.value)[:2]
        names = (_PLAIN.get(label, label.replace("mlp", "MLP")) for label, _ in ranked)
        return " and ".join(
            f"{name} ({x:+.2f})" for name, (_, x) in zip(names, ranked, strict=True)
        )

    lead = found.score - found.by_key.values[found.by_key.labels.index("offset")]
    side = "below" if lead < 0 else "above"
    return (
        f"Why does it give {quoted(labels[found.key])} ({found.key}) a weight of "
        f"{percent(found.weight)}? That score is {abs(lead):.2f} {side} the query's average. Of the "
        f"parts that wrote the query, {leaders(found.by_query)} add most to that. Of those that wrote "
        f"the key, {leaders(found.by_key)} do."
    )


def _rotary_sentence(lesson: Lesson, focus: Focus) -> str:
    rotary = lesson.architecture.blocks[focus.layer].attn.rotary
    if not rotary:
        return ""
    turned = 2 * len(rotary.frequencies)
    part = "" if turned == lesson.config.d_head else f"the first {turned} numbers of "
    is_normed = lesson.has(focus.layer, "attn.q_norm.out")
    normed = "gives each query and key a norm of its own, and " if is_normed else ""
    return (
        f" This model then {normed}turns {part}each query and key by an angle that grows with its "
        "position, so that a score can depend on how far apart two tokens stand. They are shown turned."
    )


def causality(lesson: Lesson, focus: Focus) -> Stop:
    values, head = lesson.block(focus.layer), focus.head
    rule, first = lesson.rule(focus.layer), lesson.first_key(focus)
    edge = range(max(0, first - 2), first + 2) if first else []  # where the window begins
    near = lesson.window(focus.position, 14 - len(edge))
    shown = sorted({0, *edge, *near} & set(range(near.stop)))  # most weight is often on the first
    queries, keys, _ = lesson.qkv(focus)
    pairs = np.einsum("qd,kd->qk", queries[shown], keys[shown])
    distances = abs(np.subtract.outer(shown, shown))
    formula = "score(i, j) = −∞ wherever j > i"
    return Stop(
        [
            "Every query could be scored against every key, but a position must not see the token "
            "that it is meant to predict. So each score for a later position is set to −∞, which "
            "softmax turns into a weight of exactly 0.",
            "Each row then sums to 1 over the position itself and its past. Nothing that comes later "
            "can change an earlier position's numbers, which is also why the cache works.",
            *_window_sentences(lesson, focus),
        ],
        f"{formula} or j ≤ i − {rule.window}" if rule.window else formula,
        {
            "window": rule.window,
            "positions": shown,
            "labels": [lesson.labels[p] for p in shown],
            "scores": capped(pairs * rule.scale, rule.soft_cap) - lesson.slope(focus) * distances,
            "weights": values["attn.pattern"][head][np.ix_(shown, shown)],
        },
    )


def _window_sentences(lesson: Lesson, focus: Focus) -> list[str]:
    """What there is to say of sliding windows, if the model has any."""
    windows = [block.attn.rule.window for block in lesson.architecture.blocks]
    banded = [layer for layer, window in enumerate(windows) if window]
    if not banded:
        return []
    if focus.layer not in banded:
        return [
            f"Block {focus.layer} sees the whole past, but {len(banded)} of the {len(windows)} see "
            f"only a band of the latest {windows[banded[0]]:,} positions. Block {banded[0]} is one."
        ]
    first = lesson.first_key(focus)
    label = quoted(lesson.labels[focus.position])
    effect = f"So {label} sees nothing before position {first:,}."
    return [
        f"Block {focus.layer} also masks the distant past: a position sees only a band of the latest "
        f"{windows[focus.layer]:,}, which saves work on long texts. Older words reach it only "
        "through other blocks. " + (effect if first else f"All before {label} fits in the band.")
    ]


def heads(lesson: Lesson, focus: Focus) -> Stop:
    values, at, config = lesson.block(focus.layer, "attn.result"), focus.position, lesson.config
    shares, writes = values["attn.pattern"][:, at], values["attn.result"][at]
    lengths = [length(write) for write in writes]
    group_size = config.n_heads // config.n_kv_heads
    sharing = ""
    if group_size > 1:
        sharing = f" Here each {group_size} heads share their keys and values, to save memory."
    resting = "others spread their attention widely"
    if (sink := lesson.survey.sink) is not None:
        resting = f"many rest on {quoted(lesson.labels[sink])}, at position {sink}"
    biased = f"blocks.{focus.layer}.attn.b_O" in lesson.model.weights
    total = "z₁·W_O₁ + z₂·W_O₂ + … + b" if biased else "z₁·W_O₁ + z₂·W_O₂ + …"
    is_normed = lesson.has(focus.layer, "ln1_post.out")
    ending = ", and the total goes through a norm" if is_normed else ""
    return Stop(
        [
            f"One set of weights can follow only one kind of relation, so each block runs "
            f"{counted(config.n_heads, 'head')} side by side, "
            f"{config.n_heads * config.n_layers} in all. Some look one token back, some at an earlier "
            f"copy of a word, and {resting}.{sharing}",
            f"A last linear map widens each head's {config.d_head} numbers to {config.d_model:,}, and "
            f"these writes are added up{ending}. "
            f"For {quoted(lesson.labels[at])} in block {focus.layer}, head "
            f"{int(np.argmax(lengths))} writes the most.",
        ],
        f"out = norm({total})" if is_normed else f"out = {total}",
        {
            "thumbnails": (lesson.survey.thumbnails * 255).round().clip(0, 255).astype(np.uint8),
            "pooled": len(lesson.ids) > lesson.survey.thumbnails.shape[-1],
            "writes": [
                {"length": size, "label": lesson.labels[int(row.argmax())], "weight": row.max()}
                for size, row in zip(lengths, shares, strict=True)
            ],
            "biased": biased,
            "write": writes[focus.head],
            "out": values["attn_out"][at],
        },
    )
