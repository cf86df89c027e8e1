"""The Why page: `lens.why` for one candidate."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from .. import lens
from ..display.layout import lay_out
from ..display.text import percent, visible
from ..lens.circuits.components import Component
from ..lens.circuits.why_display import cell_of
from ..lens.features.examples import BEFORE, Passage, TopExamples
from ..support.ranking import top_indices
from ..tour import Lesson, Stop
from ..tour.lesson import counted
from .cache import MOST_WHY_TOKENS, LessonCache
from .view import View

_PASSAGES = 4
_BEFORE, _AFTER = 12, 4  # tokens shown around a passage's peak


def why(lessons: LessonCache, view: View, examples: Mapping[str, TopExamples]) -> Stop:
    model, ids = lessons.model, lessons.ids(view.prompt, view.added)
    if len(ids) > MOST_WHY_TOKENS:
        limit = f"This page takes up to {MOST_WHY_TOKENS} tokens, and the text has {len(ids):,}."
        return Stop([limit], "", {})
    lesson = lessons.lesson(ids, view.standing_edits())
    likeliest = int(lesson.last_logits[: model.tokenizer.vocab_size].argmax())
    answer = likeliest if view.answer is None else view.answer
    whole = lesson.cached(("why", answer), lambda: lens.why(model, ids, answer, edits=lesson.edits))
    shown = whole
    if view.because is None:
        shown = whole.route or whole
    elif view.because != "none":
        word = min(view.because, len(ids) - 1)
        shown = lesson.cached(("why", answer, word), lambda: whole.following(word))
    sentences = shown.sentences if shown.because else [_overview(shown)]
    if any(change.position is not None for change in view.changes):
        sentences = [*sentences, "These numbers ignore what you switch off here."]
    quantity = "log-odds" if shown.quantity == "log odds" else "log p"
    data = _data(shown, lesson, examples) | {"answer_id": answer, "answer": lesson.label(answer)}
    return Stop([" ".join(sentences)], f"effect = the mean fall in the answer's {quantity}", data)


def _overview(found: lens.Why) -> str:
    neurons = counted(sum(part.kind == "neuron" for part in found.parts), "neuron")
    return (
        "These parts matter most, whichever word they come from. Each was set to its average over "
        f"text that the model wrote itself. With the {neurons} that help all set so, the answer goes "
        f"from {percent(found.probability)} to {percent(found.without_neurons)}."
    )


def _data(found: lens.Why, lesson: Lesson, examples: Mapping[str, TopExamples]) -> dict[str, Any]:
    route = found.because
    parts = [
        _part(part, route is not None and part in route.heads, _passages(lesson, part, examples))
        for part in (*found.parts, *found.opposing)
    ]
    every = [*found.parts, *found.opposing]
    lanes = [
        len(found.tokens) - 1,
        route.word.pos if route else None,
        *(part.source for part in every),
    ]
    layout = lay_out(list(map(cell_of, every)), (lane for lane in lanes if lane is not None))
    words = [
        asdict(word) | {"replacements": list(map(visible, word.replacements))}
        for word in found.words
    ]
    return {
        "because": route.word.pos if route else None,
        "words": words,
        "probability": found.probability,
        "parts": parts,
        "layout": layout._asdict(),
        "links": found.to_json()["links"],
        "has_examples": bool(examples),
    }


def _part(
    part: Component, is_on_route: bool, passages: list[dict[str, Any]] | None
) -> dict[str, Any]:
    reads = []
    for label, value in (read for read in part.reads if abs(read.value) >= 0.005):
        token, _, place = label.rpartition(" ")
        reads.append((f"{visible(token)} {place}" if part.kind == "head" else label, value))
    names = ("kind", "layer", "index", "estimate", "effect", "direct", "acts_directly", "source")
    return {name: getattr(part, name) for name in names} | {
        "position": part.pos,
        "probability": part.probability,
        "reads": reads,
        "promotes": [(visible(token.text), token.logit) for token in part.promotes],
        "is_on_route": is_on_route,
        "passages": passages,
    }


def _passages(
    lesson: Lesson, part: Component, examples: Mapping[str, TopExamples]
) -> list[dict[str, Any]] | None:
    """A component's top examples. For a head, those of its most active output dimensions."""
    harvest = examples.get(part.edit.tap)
    if harvest is None:
        return None
    if part.kind != "head":
        distinct = {(p.peak, *p.tokens[: p.peak + 1]): p for p in harvest[part.index]}
        return list(map(_passage, distinct.values()))[:_PASSAGES]
    width = lesson.config.d_head
    peaks = np.nan_to_num(harvest.values[part.index * width : (part.index + 1) * width, 0])
    units = [part.index * width + unit for unit in top_indices(peaks, _PASSAGES)]
    return [_passage(passage) for unit in units for passage in harvest[unit][:1]]


def _passage(passage: Passage) -> dict[str, Any]:
    def spelled(tokens: list[str]) -> str:
        return visible("".join(tokens)).replace("␣", " ")

    peak = passage.peak
    return {
        "value": passage.value,
        "is_start": peak <= _BEFORE and peak < BEFORE,  # of all that the model read
        "before": spelled(passage.tokens[max(0, peak - _BEFORE) : peak]),
        "token": spelled([passage.token]),
        "after": spelled(passage.tokens[peak + 1 : peak + 1 + _AFTER]),
    }
