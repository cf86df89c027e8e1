"""Stops 14 to 16: the pieces put together."""

from ..core.marks import encoded
from ..display.text import percent
from ..engine.parameters import parameters
from ..lens.logit_lens import Streams, lens_on
from ..support.ranking import top_indices
from .lesson import Focus, Lesson, Stop, counted, length, quoted

_COMPARED = ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl", "gpt3-6.7b", "gpt3-175b")


def stack(lesson: Lesson, focus: Focus) -> Stop:
    values = lesson.block(focus.layer)
    at = focus.position
    window = lesson.window(focus.position, 7)
    lens = lens_on(
        Streams.of(lesson.model, encoded(lesson.ids), lesson.edits, window, lesson.streams)
    )
    guesses = lens.ids[:, at - window.start]
    settled = max((depth + 1 for depth, i in enumerate(guesses) if i != guesses[-1]), default=0)
    stages = ("resid_pre", "attn_out", "resid_mid", "mlp_out", "resid_post")
    names = [name for name in stages if name in values]
    steps = "in turn: norm, attention, add; then norm, feed-forward, add"
    formula = "x ← x + attention(norm(x));  x ← x + feed_forward(norm(x))"
    if lesson.has(focus.layer, "ln1_post.out"):
        steps = (
            "in turn: norm, attention, norm again, add; then the same round the feed-forward layer"
        )
        formula = "x ← x + norm(attention(norm(x)));  x ← x + norm(feed_forward(norm(x)))"
    if lesson.architecture.is_parallel(focus.layer):
        steps = "side by side: attention and feed-forward each read a norm of the same input"
        formula = "x ← x + attention(norm(x)) + feed_forward(norm(x))"
    return Stop(
        [
            f"A block is two steps {steps}. Each step adds "
            f"to the running vector instead of replacing it. The model stacks "
            f"{counted(lesson.config.n_layers, 'block')}, each with its own weights. (The 2017 "
            "transformer put the norm after each step.)",
            "To watch the prediction form, pretend that the model ends early. After "
            f"{quoted(lesson.labels[at])}, it settles on {quoted(lesson.label(guesses[-1]))} "
            + (f"in block {settled - 1}." if settled else "from the start."),
        ],
        formula,
        {
            "block": {n: {"values": values[n][at], "length": length(values[n][at])} for n in names},
            "start": window.start,
            "inputs": [lesson.labels[p] for p in window],
            "depths": lens.rows,
            "labels": [[lesson.label(token) for token in row] for row in lens.ids],
            "probs": lens.values,
        },
    )


def output(lesson: Lesson, focus: Focus) -> Stop:
    at, window = focus.position, lesson.window(focus.position, 8)
    values = lesson.output(window)
    row = at - window.start
    logits, probs = values["logits"][row], lesson.softmax(values["logits"])
    best = top_indices(logits, 5)
    is_tied = lesson.architecture.is_tied
    table = (
        "embedding, from the same table that it came in by" if is_tied else "row in a last table"
    )
    scores = f"norm(x) · {'token' if is_tied else 'output'}_tableᵀ"
    if cap := lesson.architecture.logit_cap:
        table += f", and tanh bends each result to lie within ±{cap:g}"
        scores = f"{cap:g}·tanh({scores} / {cap:g})"
    every = [
        {
            "position": p,
            "label": lesson.labels[p],
            "guess": lesson.label(int(given.argmax())),
            "prob": given.max(),
            "actual": lesson.labels[p + 1] if p + 1 < len(lesson.ids) else None,
            "actual_prob": given[lesson.ids[p + 1]] if p + 1 < len(lesson.ids) else None,
        }
        for p, given in zip(window, probs, strict=True)
    ]
    return Stop(
        [
            f"After a last norm, the vector takes a dot product with every token's {table}. These "
            f"scores are the logits, and softmax makes them probabilities: "
            f"{quoted(lesson.label(best[0]))} gets {percent(probs[row, best[0]])}.",
            "Without the mask each position has seen its own next token, so only the last one predicts."
            if lesson.lacks("mask", focus.layer)
            else "Because no position sees its future, every position predicts its own next token in "
            "the same pass. Training learns from all of them; writing uses only the last.",
        ],
        f"p = softmax({scores})",
        {
            "label": lesson.labels[at],
            "final": values["ln_final.out"][row],
            "cap": cap,
            "tied": is_tied,
            "rows": [
                {
                    "id": i,
                    "label": lesson.label(i),
                    "vector": lesson.runner.weights.unembed.weight.read(i, i + 1)[0],
                    "logit": logits[i],
                    "prob": probs[row, i],
                }
                for i in best
            ],
            "every": every,
        },
    )


def parameter_counts(lesson: Lesson, focus: Focus) -> Stop:
    own = parameters(lesson.model)
    named = [parameters(name) for name in _COMPARED]
    counts = sorted([own, *(c for c in named if c.total != own.total)], key=lambda c: c.total)
    shares, largest = own.shares, named[-1]
    config = lesson.config
    per_block = (own.attention + own.feed_forward) / (config.n_layers * config.d_model**2)
    tables = "" if lesson.architecture.is_tied else "2 · "
    likeness = "the same" if "W_pos" in lesson.model.weights else "a similar"
    return Stop(
        [
            f"Every weight in those tables is a parameter that training set. This model has "
            f"{own.total:,}: {shares['embeddings']:.1%} in embeddings, {shares['feed_forward']:.1%} in "
            f"feed-forward layers and {shares['attention']:.1%} in attention.",
            f"GPT-3 is {likeness} design with "
            f"{largest.total / own.total:,.0f} times as many. Blocks "
            "grow with the square of the width and embeddings only in step with it, so at that size "
            f"embeddings are {largest.shares['embeddings']:.1%}. The shares that are often quoted, "
            "such as a fifth of GPT-3 in embeddings, are wrong. These are counted.",
        ],
        f"parameters ≈ {per_block:.3g} · layers · width² + {tables}tokens · width",
        {
            "models": [
                {
                    "name": count.name,
                    "layers": count.config.n_layers,
                    "width": count.config.d_model,
                    "total": count.total,
                    "shares": count.shares,
                    "own": count is own,
                }
                for count in counts
            ]
        },
    )
