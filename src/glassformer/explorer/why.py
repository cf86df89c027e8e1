"""The Why page: `lens.why` for one candidate."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import lens
from ..core.edits import Edit
from ..engine.results import top_indices
from ..lens.circuits.components import Component
from ..lens.features.examples import BEFORE, Passage, TopExamples
from ..text.display import percent, visible
from ..tour import Lesson, Stop
from ..tour.lesson import counted, quoted
from .cache import LessonCache
from .view import View

MOST_TOKENS = 128
_PASSAGES = 4
_BEFORE, _AFTER = 12, 4  # tokens shown around a passage's peak
_FORMULA = "effect = log p − log p without the part"


def standing_edits(view: View) -> list[Edit]:
    """Omits single-position edits: this page's ablations must not change its own graph."""
    return [edit for change in view.changes if change.position is None for edit in change.edits()]


def why(lessons: LessonCache, view: View, examples: Mapping[str, TopExamples]) -> Stop:
    model, ids = lessons.model, lessons.ids(view.prompt, view.added)
    if len(ids) > MOST_TOKENS:
        limit = f"This page takes up to {MOST_TOKENS} tokens, and the text has {len(ids):,}."
        return Stop([limit], _FORMULA, {})
    lesson = lessons.lesson(ids, standing_edits(view))
    likeliest = int(lesson.last_logits[: model.tokenizer.vocab_size].argmax())
    answer = likeliest if view.answer is None else view.answer
    data = lesson.remembered(("why", answer), lambda: _explain(lesson, answer, examples))
    neurons = sum(part["kind"] == "neuron" and not part["opposes"] for part in data["parts"])
    lead = (
        f"Why {quoted(data['answer'])}? A gradient picked out these parts. Then each was switched off "
        "in turn, to measure what it does."
    )
    if len(lesson.edits) < len(view.edits()):
        lead += " The graph ignores what you switch off here."
    sentences = [
        lead,
        f"With the {counted(neurons, 'neuron')} that the gradient ranks highest all off, its "
        f"probability goes from {percent(data['probability'])} to {percent(data['without_neurons'])}.",
    ]
    if len(ids) > 1:
        sentences.append(
            "Parts at the first token are left out: idle heads rest there, so they upset every "
            "prediction alike."
        )
    return Stop(sentences, _FORMULA, data)


def _explain(lesson: Lesson, answer: int, examples: Mapping[str, TopExamples]) -> dict[str, Any]:
    found = lens.why(lesson.model, lesson.ids, answer, edits=lesson.edits)
    parts = [
        _part(part)
        | {"opposes": part in found.opposing, "passages": _passages(lesson, part, examples)}
        for part in (*found.parts, *found.opposing)
    ]
    return {
        "answer_id": answer,
        "answer": lesson.label(answer),
        "probability": found.probability,
        "without_neurons": found.without_neurons,
        "shares": found.shares,
        "parts": parts,
        "links": found.to_json()["links"],
        "has_examples": bool(examples),
    }


def _part(part: Component) -> dict[str, Any]:
    reads = []
    for label, value in part.reads:
        token, _, place = label.rpartition(" ")
        reads.append((f"{visible(token)} {place}" if part.kind == "head" else label, value))
    return {
        "kind": part.kind,
        "layer": part.layer,
        "index": part.index,
        "position": part.pos,
        "estimate": part.estimate,
        "effect": part.effect,
        "probability": part.probability,
        "reads": reads,
        "promotes": [(visible(token.text), token.logit) for token in part.promotes],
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
