"""Stops 1 to 3: the model from outside. Text becomes tokens, and tokens a distribution."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from ..core.errors import GlassformerError
from ..core.run import Segment
from ..core.weights import Floats
from ..engine.loading import load_tokenizer
from ..engine.results import top_indices
from ..engine.sampling import Dice
from ..text.display import percent, visible
from ..text.tokenizer import Tokenizer
from .lesson import Focus, Lesson, Stop, quoted

_MOST_TOKENS = 40
_STEPS = 4


def tokens(lesson: Lesson, focus: Focus) -> Stop:
    own, count = lesson.model.tokenizer, len(lesson.ids)
    ids = [token for token in lesson.ids if token < own.vocab_size]
    text, other = own.decode(ids), _gpt35_tokenizer()
    vocabularies = [_vocabulary(lesson.model.name, own, ids)]
    if other:
        vocabularies.append(_vocabulary("GPT-3.5 (cl100k_base)", other, other.encode(text)))
        comparison = (
            f"GPT-3.5 has {other.vocab_size:,} pieces to choose from, and cuts the same text into "
            f"{vocabularies[1]['count']:,}."
        )
    else:
        comparison = (
            "GPT-3.5's vocabulary, cl100k_base, would stand beside it here. It needs one download, "
            "and no network answered."
        )
    return Stop(
        [
            f"The model never sees letters. The text is cut into {count:,} "
            f"token{'s' * (count != 1)}, from a fixed list of {own.vocab_size:,}, and each is "
            "replaced by its number in that list.",
            "A token is a run of bytes, usually with its leading space (␣). Joining the bytes gives "
            "the text back.",
            comparison,
        ],
        "text → ids → the same text",
        {"vocabularies": vocabularies, "decoded": own.decode(ids[:_MOST_TOKENS])},
    )


def function(lesson: Lesson, focus: Focus) -> Stop:
    probs, context = lesson.softmax(lesson.last_logits), lesson.config.context
    ordered = np.sort(probs)[::-1]
    half = int(np.searchsorted(ordered.cumsum(dtype=np.float64), 0.5)) + 1
    ranks = np.unique(np.geomspace(1, len(probs), 160).round().astype(int))
    top = [{"label": lesson.label(i), "prob": probs[i]} for i in top_indices(probs, 6)]
    shown = range(max(0, len(lesson.ids) - 7), len(lesson.ids))
    return Stop(
        [
            f"The whole model is one function. Up to {context:,} tokens go in, and {len(probs):,} "
            "numbers come out: for every token, the probability that it comes next.",
            f"Here {quoted(lesson.label(int(probs.argmax())))} leads with {percent(ordered[0])}, "
            f"and it takes {half:,} token{'s' * (half != 1)} to reach half of the probability.",
            "Nothing in it is random: the same tokens always give the same numbers.",
        ],
        "f(token₁, …, tokenₙ) = (p₁, p₂, …),  p₁ + p₂ + … = 1",
        {
            "inputs": [{"label": lesson.labels[p], "id": lesson.ids[p]} for p in shown],
            "earlier": shown.start,
            "model": lesson.model.name,
            "top": top,
            "vocab": len(probs),
            "total": probs.sum(dtype=np.float64),
            "ranks": ranks,
            "probs": ordered[ranks - 1],
        },
    )


def iteration(lesson: Lesson, focus: Focus) -> Stop:
    steps, last = list(_steps(lesson, focus)), len(lesson.ids) - 1
    again = Segment(lesson.ids[last:], last, lesson.cache.fork(last, last + 1), lesson.probe())
    cached = lesson.network.ops.numpy(lesson.network.next_logits([again]))[0]
    finite = np.isfinite(cached)
    difference = float(np.abs(cached[finite] - lesson.last_logits[finite]).max())
    return Stop(
        [
            "To write, draw one token by those probabilities, add it to the text, and run the "
            f"function again. Only the draw is random: seed {focus.seed} gives "
            f"{quoted(''.join(step['label'] for step in steps))}.",
            "By definition each run starts from scratch. In practice a cache keeps the work on "
            "earlier tokens, which is an exact shortcut: done both ways just now, the outputs "
            + (
                f"differ by at most {difference:.1g}, from rounding."
                if difference
                else "are identical."
            ),
        ],
        "tokenₙ₊₁ ~ f(token₁, …, tokenₙ)",
        {"steps": steps, "difference": difference},
    )


def distribution(lesson: Lesson, focus: Focus, logits: Floats, ids: list[int]) -> Floats:
    """What the next token is drawn from, after temperature and filters."""
    real = logits[: lesson.model.tokenizer.vocab_size]
    return focus.sampling.probabilities(real, ids, lesson.network.ops)


def _steps(lesson: Lesson, focus: Focus) -> Iterator[dict[str, Any]]:
    ids, logits, network = list(lesson.ids), lesson.last_logits, lesson.network
    reach = min(len(ids) + _STEPS - 1, lesson.config.context)
    cache, probe = lesson.cache.fork(len(ids), reach), lesson.probe(reach=reach)
    dice = Dice(focus.seed, 0, ids)
    while True:
        probs = distribution(lesson, focus, logits, ids)
        token = dice.draw(probs)
        best = [i for i in top_indices(probs, 12) if probs[i] > 0]
        yield {
            "context": "".join(map(lesson.label, ids[-12:])),
            "label": lesson.label(token),
            "prob": probs[token],
            "rank": int((probs > probs[token]).sum()) + 1,
            "above": probs[probs > probs[token]].sum(dtype=np.float64),
            "top": [{"label": lesson.label(i), "prob": probs[i]} for i in best],
        }
        if len(ids) == reach:
            return
        logits = network.ops.numpy(network.next_logits([Segment([token], len(ids), cache, probe)]))[
            0
        ]
        ids.append(token)


def _vocabulary(name: str, tokenizer: Tokenizer, ids: list[int]) -> dict[str, Any]:
    pieces = [
        {
            "id": i,
            "label": visible(tokenizer.token_text(i)),
            "bytes": tokenizer.token_bytes(i).hex(),
        }
        for i in ids[:_MOST_TOKENS]
    ]
    return {"name": name, "size": tokenizer.vocab_size, "count": len(ids), "tokens": pieces}


def _gpt35_tokenizer() -> Tokenizer | None:
    found = _fetch_gpt35_tokenizer()
    return found[0] if found else None


@cache
def _fetch_gpt35_tokenizer() -> list[Tokenizer]:
    """A list that holds it once it has arrived. A dead network may never answer, so wait briefly."""
    found: list[Tokenizer] = []

    def fetch() -> None:
        with suppress(GlassformerError):
            found.append(load_tokenizer("cl100k_base"))

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    thread.join(3)
    return found
