"""Stops 1 to 3: the model from outside. Text becomes tokens, and tokens a distribution."""

import platform
import threading
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from ..core.weights import Floats
from ..display.text import percent, visible
from ..engine.decoding.generation import DecodeRequest, Generation, PrefixCache, step
from ..engine.loading import load_tokenizer
from ..engine.model import reader_of
from ..engine.running.replaying import Replayer
from ..support.errors import GlassformerError
from ..tokenizers.tokenizer import Tokenizer
from .lesson import Focus, Lesson, Stop, counted, quoted

_MOST_TOKENS = 40
_STEPS = 4


def tokens(lesson: Lesson, focus: Focus) -> Stop:
    own, count = lesson.model.tokenizer, len(lesson.ids)
    ids = [token for token in lesson.ids if token < own.vocab_size]
    has_start = len(ids) > 1 and ids[0] == reader_of(lesson.model).special_ids.start
    text = own.decode(ids[1:] if has_start else ids)
    in_browser = platform.system() == "Emscripten"
    other = None if in_browser else next(iter(_fetch_gpt35_tokenizer()), None)
    vocabularies = [_vocabulary(lesson.model.name, own, ids)]
    if other:
        vocabularies.append(_vocabulary("GPT-3.5 (cl100k_base)", other, other.encode(text)))
        comparison = (
            f"GPT-3.5 has {other.vocab_size:,} pieces to choose from, and cuts the same text into "
            f"{vocabularies[1]['count']:,}."
        )
    elif in_browser:
        comparison = (
            "An installed Glassformer also cuts the text as GPT-3.5 does. A browser cannot."
        )
    else:
        comparison = (
            "GPT-3.5's vocabulary, cl100k_base, would stand beside it here. It needs one download, "
            "and no network answered."
        )
    opening = "The model never sees letters."
    pieces = "A token is a run of bytes, usually with its leading space (␣)."
    # An end token aside.
    if all(len(own.token_text(token)) == 1 for token in range(own.vocab_size - 1)):
        opening = "This model reads one character at a time, and sees only numbers."
        pieces = "Here each token is one character. Larger models use runs of characters."
    return Stop(
        [
            f"{opening} The text is cut into {counted(count, 'token')}, from a fixed list of "
            f"{own.vocab_size:,}, and each is replaced by its number in that list.",
            f"{pieces} Joining the bytes gives the text back.",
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
    shown = range(max(0, len(lesson.ids) - 7), len(lesson.ids))
    real, spare = lesson.model.tokenizer.vocab_size, ""
    if len(probs) > real:
        spare = (
            f" There are only {real:,} tokens. The other {len(probs) - real:,} numbers pad the table "
            "to a size that is quick to multiply, and are never drawn."
        )
    return Stop(
        [
            f"The whole model is one function. Up to {context:,} tokens go in, and {len(probs):,} "
            f"numbers come out: for every token, the probability that it comes next.{spare}",
            f"Here {quoted(lesson.label(int(probs.argmax())))} leads with {percent(ordered[0])}, "
            f"and it takes {counted(half, 'token')} to reach half of the probability.",
            "Nothing in it is random: the same tokens always give the same numbers.",
        ],
        "f(token₁, …, tokenₙ) = (p₁, p₂, …),  p₁ + p₂ + … = 1",
        {
            "inputs": [{"label": lesson.labels[p], "id": lesson.ids[p]} for p in shown],
            "earlier": shown.start,
            "model": lesson.model.name,
            "top": lesson.likeliest(probs, 6),
            "vocab": len(probs),
            "total": probs.sum(dtype=np.float64),
            "ranks": ranks,
            "probs": ordered[ranks - 1],
        },
    )


def iteration(lesson: Lesson, focus: Focus) -> Stop:
    steps, first_logits = _steps(lesson, focus)
    finite = np.isfinite(first_logits)
    difference = float(np.abs(first_logits[finite] - lesson.last_logits[finite]).max())
    verdict = (
        f"differ by at most {difference:.1g}, from rounding" if difference else "are identical"
    )
    return Stop(
        [
            "To write, draw one token by those probabilities, add it to the text, and run the "
            f"function again. Only the draw is random: seed {focus.seed} gives "
            f"{quoted(''.join(step['label'] for step in steps))}.",
            "By definition each run starts from scratch. In practice a cache keeps the work on "
            "earlier tokens, which is an exact shortcut: done both ways just now, the outputs "
            f"{verdict}.",
        ],
        "tokenₙ₊₁ ~ f(token₁, …, tokenₙ)",
        {"steps": steps, "difference": difference},
    )


def _steps(lesson: Lesson, focus: Focus) -> tuple[list[dict[str, Any]], Floats]:
    """The next few draws, and the logits of the first, which are made with the cache."""
    runner, ids = lesson.runner, list(lesson.ids)
    settings = Generation(focus.sampling, _STEPS, focus.seed, ignore_eos=True)
    reach = settings.reach(len(ids), lesson.config.context)
    sequence = runner.sequence(ids, lesson.edits, reach=reach, keep_cache=True)
    prefix = PrefixCache(lesson.sequence)
    request = DecodeRequest(runner, reader_of(lesson.model), sequence, settings, prefix=prefix)
    replayer = Replayer(runner)
    steps, logits = [], []
    while not request.completion:
        ((_, prediction),) = step(replayer, {request: request.unread})
        probs = request.probabilities(prediction)
        (token,) = request.advance(prediction).ids
        steps.append(_draw(lesson, ids, token, probs))
        logits.append(prediction.logits)
        ids.append(token)
    return steps, logits[0]


def _draw(lesson: Lesson, ids: list[int], token: int, probs: Floats) -> dict[str, Any]:
    likelier = probs[probs > probs[token]]
    return {
        "context": "".join(map(lesson.label, ids[-12:])),
        "label": lesson.label(token),
        "prob": probs[token],
        "rank": len(likelier) + 1,
        "above": likelier.sum(dtype=np.float64),
        "top": [bar for bar in lesson.likeliest(probs, 12) if bar["prob"] > 0],
    }


def _vocabulary(name: str, tokenizer: Tokenizer, ids: list[int]) -> dict[str, Any]:
    pieces = []
    for token in ids[:_MOST_TOKENS]:
        label = visible(tokenizer.token_text(token))
        data = tokenizer.token_bytes(token)
        pieces.append({"id": token, "label": label, "bytes": data.hex()})
    return {"name": name, "size": tokenizer.vocab_size, "count": len(ids), "tokens": pieces}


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
