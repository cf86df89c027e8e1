"""The answer to a view: its page, the tokens and prediction that are always shown, and its script."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.weights import Floats
from ..engine.decoding.sampling import Sampler, Sampling
from ..engine.model import reader_of
from ..support.errors import InputError
from ..support.ranking import top_indices
from ..tour import STOPS, Focus, Lesson, Stop
from ..tour.ingredients import with_ingredient
from ..tour.jsonable import jsonable
from ..tour.overview import overview
from .compare import compare
from .learning.page import finished_run, learn
from .models import ModelList, OpenModel
from .scheduler import Priority
from .script import script
from .view import View
from .why import why

_CANDIDATES = 10
_SHORT_BYTES = 400  # about 100 tokens of English, and never more than 400
_RETRAINING = "This model is being trained again from its recipe: step {:,} of {:,}."
_EDITED = "Block {} is edited, so what it writes may not follow from the steps before."


def priority_of(view: View) -> Priority:
    if len(view.prompt.encode(errors="replace")) + 4 * len(view.added) > _SHORT_BYTES:
        return Priority.LONG
    return Priority.SHORT if view.page in ("map", "stop") and not view.without else Priority.LENS


def answer(models: ModelList, view: View, priority: Priority = Priority.SHORT) -> dict[str, Any]:
    is_trained = models.runs.advance(view)
    loaded = models.of_view(view)
    if view.page == "learn" and loaded.choice.own_run and not view.prompt:
        view = view.model_copy(update={"prompt": loaded.choice.own_run.prompt})
    lessons = loaded.lessons[priority]
    lesson, focus = lessons.open(view)
    unedited = lessons.lesson(lesson.ids, []) if lesson.edits else None
    python = ""
    match view.page:
        case "learn":
            page = _learn(models, loaded, lesson, view)
        case _ if not is_trained:
            progress = _RETRAINING.format(loaded.choice.step, view.step)
            page = Stop([progress], data={"is_waiting": True})
        case "map":
            page = overview(lesson, focus)
        case "stop":
            page = STOPS[view.stop - 1].visit(lesson, focus)
            page = with_ingredient(page, STOPS[view.stop - 1].name, lesson, view.without)
        case "why":
            page = why(lessons, view, loaded.choice.examples)
        case "compare":
            page = compare(lessons, view)
        case "translate":
            page, python = models.translate.visit(view)
    if not is_trained:
        page = replace(page, data=page.data | {"is_partial": True})
    shown = scene(lesson, focus, unedited, page.data.get("answer_id"))
    candidates = [candidate["id"] for candidate in shown["prediction"]["candidates"]]
    if view.page == "stop" and any(change.layer == focus.layer for change in view.changes):
        page = replace(page, sentences=[*page.sentences, _EDITED.format(focus.layer)])
    texts = view.prompt + (view.other or "" if view.page == "compare" else "")
    if view.page != "translate":  # which has another model, and a script of its own
        standing = lessons.standing_edits(view)
        python = script(lesson, focus, view, page, candidates, loaded.choice, standing)
    warnings = [
        loaded.model.tokenizer.lost_text(texts),
        None if view.page == "learn" else lesson.lacking,
    ]
    return shown | {
        "warning": " ".join(filter(None, warnings)) or None,
        "model": loaded.outline,
        "stop": numbered(page, view.stop if view.page == "stop" else None),
        "python": python,
    }


def _learn(models: ModelList, loaded: OpenModel, lesson: Lesson, view: View) -> Stop:
    if view.runs:
        return learn(lesson, view, models.runs.wanted(view))
    if not (folder := loaded.choice.run):
        raise InputError(f"{loaded.choice.name} is no training run, so it has no curve to show.")
    return finished_run(lesson, folder, loaded.choice.step, models.steps_of(folder))


def numbered(page: Stop, number: int | None) -> dict[str, Any]:
    return {"number": number, **jsonable(page)}


def scene(
    lesson: Lesson, focus: Focus, unedited: Lesson | None, explained: int | None = None
) -> dict[str, Any]:
    """What is always in view: the tokens, the focus and the prediction."""
    probs = lesson.softmax(lesson.last_logits)
    logits = lesson.last_logits[: lesson.model.tokenizer.vocab_size]
    chances = lesson.chances(focus.sampling)
    before = unedited.softmax(unedited.last_logits) if unedited else None
    real = probs[: len(chances)]
    is_cut = _cut_off(focus.sampling, logits, chances)

    # Always show the token that is being explained, and the top tokens from before the edits.
    kept = [] if explained is None else [explained]
    if before is not None:
        kept += top_indices(before[: len(real)], 3)
    shown = list(dict.fromkeys(kept + top_indices(real, _CANDIDATES)))[:_CANDIDATES]
    shown.sort(key=lambda i: (-real[i], i))

    def row(share: Any) -> dict[str, Any]:
        earlier = None if before is None else share(before)
        return {"prob": share(probs), "chance": share(chances), "before": earlier}

    def candidate(token: int) -> dict[str, Any]:
        names = {"id": token, "label": lesson.label(token), "is_cut": is_cut[token]}
        return names | row(lambda p: p[token])

    rest = row(lambda p: np.delete(p, shown).sum(dtype=float))
    drawn = Sampler(focus.seed, 0, lesson.ids).draw(chances)
    prediction = {
        "candidates": list(map(candidate, shown)),
        "rest": rest | {"is_cut": np.delete(is_cut, shown).all()},
        "others": len(probs) - len(shown),
        "kept": len(real) - int(is_cut.sum()),
        "cut": real[is_cut].sum(dtype=float),
        "drawn": drawn,
        "drawn_label": lesson.label(drawn),
        "ends": drawn in reader_of(lesson.model).special_ids.ends,
    }
    return {
        "tokens": lesson.labels,
        "ids": lesson.ids,
        "focus": {"layer": focus.layer, "head": focus.head, "position": focus.position},
        "prediction": jsonable(prediction),
    }


def _cut_off(sampling: Sampling, logits: Floats, chances: Floats) -> NDArray[np.bool_]:
    """The tokens that a filter excludes. At a low temperature, others underflow to 0 too."""
    if not sampling.temperature or (sampling.top_p is not None and sampling.top_p < 1):
        return np.asarray(chances == 0)
    if sampling.top_k:
        return np.asarray(logits < logits[top_indices(logits, sampling.top_k)[-1]])
    return np.zeros(len(logits), bool)
