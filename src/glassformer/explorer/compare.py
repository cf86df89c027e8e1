"""The Compare page: activation patching between two prompts, by head or by position."""

from .. import lens
from ..display.text import percent, visible
from ..support.errors import TooLongError
from ..tour import Lesson, Stop
from ..tour.lesson import counted, quoted
from .cache import LessonCache
from .view import View

MOST_TOKENS = 64
SWEEPS = {"heads": "heads", "positions": "residual"}  # the page's names, and the library's
_LEAST_GAP = 0.01  # in the logit difference; normalizing by less would amplify rounding
_FORMULA = "share = (patched − second) / (first − second)"


def compare(lessons: LessonCache, view: View) -> Stop:
    ids = lessons.ids(view.prompt, view.added)
    if len(ids) > MOST_TOKENS:
        return _unanswered(
            f"This page takes up to {MOST_TOKENS} tokens, and the text has {len(ids):,}."
        )
    try:
        other_ids = ids if view.other is None else lessons.ids(view.other, view.added)
    except TooLongError:
        return _unanswered(f"The second prompt is too long. This page takes {MOST_TOKENS} tokens.")
    if other_ids == ids:
        return _unanswered("Change a word in the second prompt, so that the prediction changes.")
    if len(other_ids) != len(ids):
        spell = lessons.model.tokenizer.token_text
        first, second = (
            " | ".join(visible(spell(i)) for i in x[: MOST_TOKENS + 1]) for x in (ids, other_ids)
        )
        return _unanswered(
            f"The first prompt has {counted(len(ids), 'token')} and the second has "
            f"{len(other_ids):,}. They need as many, so that positions line up.",
            f"First: {first}",
            f"Second: {second}",
        )
    edits = lessons.edits(view, ids)  # the same for both, as in the sweep
    lesson, other = (lessons.lesson(x, edits) for x in (ids, other_ids))
    key = ("compare", tuple(other_ids), view.over)
    return lesson.cached(key, lambda: _sweep(lesson, other, view.over))


def _unanswered(*sentences: str) -> Stop:
    return Stop(list(sentences), _FORMULA)


def _sweep(lesson: Lesson, other: Lesson, over: str) -> Stop:
    real = slice(lesson.model.tokenizer.vocab_size)
    first, second = (x.softmax(x.last_logits)[real] for x in (lesson, other))
    answer, rival = int((first - second).argmax()), int((second - first).argmax())
    gaps = [x.last_logits[answer] - x.last_logits[rival] for x in (lesson, other)]
    if gaps[0] - gaps[1] < _LEAST_GAP:
        return _unanswered(
            "The two prompts predict almost the same. Change a word that matters more."
        )
    sweep = lens.patch(
        lesson.model,
        [lesson.ids],
        [other.ids],
        [(answer, rival)],
        SWEEPS[over],
        normalize=True,
        edits=lesson.edits,
        progress=False,
    )
    data = {
        "over": over,
        "answer_id": answer,
        "rival_id": rival,
        "answer": lesson.label(answer),
        "rival": lesson.label(rival),
        "gaps": gaps,
        "other_tokens": other.labels,
        "shares": sweep.values,
    }
    loser, gainer = quoted(lesson.label(answer)), quoted(lesson.label(rival))
    piece = "one head's output" if over == "heads" else "one token's vector"
    sentences = [
        f"The second prompt moves the model from {loser} towards {gainer}. Each square runs it "
        f"with {piece} copied from the first, to see how much of {loser} comes back.",
        f"Those are the tokens that lose and gain the most: {loser} goes from "
        f"{percent(first[answer])} to {percent(second[answer])}, and {gainer} from "
        f"{percent(first[rival])} to {percent(second[rival])}. What is measured is the first one's "
        "logit less the second's.",
    ]
    return Stop(sentences, _FORMULA, data)
