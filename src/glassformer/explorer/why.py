"""The Why page: `lens.why` for one candidate."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import lens
from ..core.marks import encoded
from ..display.layout import lay_out
from ..display.text import on_one_line, percent, visible
from ..lens.attention_scores import Scores
from ..lens.circuits import story
from ..lens.circuits.components import Component
from ..lens.circuits.contrast import Search
from ..lens.circuits.question import Question
from ..lens.circuits.why import route_of
from ..lens.circuits.words import names_of, spans_of
from ..lens.features.examples import BEFORE, Passage, TopExamples
from ..support.ranking import top_indices
from ..tokenizers.tokenizer import is_word
from ..tour import Lesson, Stop
from ..tour.attention import looking
from ..tour.lesson import counted
from .cache import MOST_WHY_TOKENS, LessonCache
from .view import View

_PASSAGES = 4
_BEFORE, _AFTER = 12, 4  # tokens shown around a passage's peak


def why(lessons: LessonCache, view: View, examples: Mapping[str, TopExamples]) -> Stop:
    model, ids = lessons.model, lessons.ids(view.prompt, view.added)
    if len(ids) > MOST_WHY_TOKENS:
        limit = f"This page takes up to {MOST_WHY_TOKENS} tokens, and the text has {len(ids):,}."
        return Stop([limit])
    lesson = lessons.lesson(ids, lessons.standing_edits(view))
    likeliest = int(lesson.last_logits[: model.tokenizer.vocab_size].argmax())
    answer = likeliest if view.answer is None else view.answer
    question = Question.of(model, ids, answer, {"edits": lesson.edits})
    data: dict[str, Any] = {"answer_id": answer, "answer": lesson.label(answer)}
    data |= {"words": _words(lesson), "because": None}
    notes = []
    if any(change.position is not None for change in view.changes):
        notes.append("These numbers ignore what you switch off here.")

    if view.because == "none":
        whole = lesson.cached(
            ("why", answer),
            lambda: lens.why(model, ids, answer, baseline="mean", edits=lesson.edits),
        )
        data |= _parts(whole, lesson, examples)
        return Stop([" ".join([_overview(whole), *notes])], data=data)

    word = None if view.because is None else min(view.because, len(ids) - 1)
    key = (answer, word, view.instead)
    search = lesson.cached(("pair", *key), lambda: question.search(word, view.instead))
    told, pair = _pair(question, search, lesson)
    data |= pair
    if search.contrast and view.quick and not lesson.is_cached(("route", *key)):
        data["is_partial"] = True
    elif search.contrast:
        found = lesson.cached(("route", *key), lambda: route_of(question, search))
        data |= _parts(found, lesson, examples) | _route(found)
    return Stop([" ".join([*told, *notes])], data=data)


def _words(lesson: Lesson) -> list[dict[str, Any]]:
    return [
        {"pos": span.stop - 1, "text": span.text, "is_word": is_word(span.text)}
        for span in spans_of(lesson.model, encoded(lesson.ids), False)
    ]


def _pair(question: Question, search: Search, lesson: Lesson) -> tuple[list[str], dict[str, Any]]:
    """The sentences and the data that need no route."""
    text, contrast = lesson.model.tokenizer.token_text, search.contrast
    assert isinstance(question.expected.right, int)
    answer = text(question.expected.right)
    word = search.word(search.best.word) if search.best else None
    names = {False: names_of(lesson.model, question.prompt, False)}
    told = story.about_words(answer, None, search.probability, contrast, search.words, word, names)
    data: dict[str, Any] = {"probability": search.probability}
    data["turning"] = [own.pos for own in search.words if own.rival]
    if word and (contrast or len(search.words) == 1):
        data["because"] = word.pos
        data["pair"] = {"replacement": word.replacements[0].strip(), "left": word.probability}
    if contrast:
        rival = visible(contrast.rival)
        data["contrast"] = {"rival": rival, "before": contrast.before, "after": contrast.after}
    offered = None
    if search.suggestion:
        token, probability = search.suggestion
        offered = text(token), probability
        data["suggestion"] = {"id": token, "label": lesson.label(token)}
    if word is None:
        told += story.untried(answer, search.says_little, offered)
    return told, data


def _route(found: lens.Why) -> dict[str, Any]:
    route, every = found.because, [*found.parts, *found.opposing]
    assert route is not None
    steps = [
        {
            "part": every.index(part),
            "role": story.role(found, part),
            "share": story.share(found, route, part.effect),
        }
        for part in (route.parts if story.is_carried(found, route) else [])
    ]
    return {
        "route": steps,
        "together": story.share(found, route, found.metric - route.metric_without_parts),
        "verdict": " ".join(story.about_route(found, route)),
    }


def _overview(found: lens.Why) -> str:
    count = sum(part.kind == "neuron" for part in found.parts)
    told = (
        "These parts matter most, whichever word they come from. Each was set to its average over "
        "text that the model wrote itself."
    )
    if not count:
        return told
    return (
        f"{told} With the {counted(count, 'neuron')} that help all set so, the answer goes "
        f"from {percent(found.probability)} to {percent(found.without_neurons)}."
    )


def _parts(found: lens.Why, lesson: Lesson, examples: Mapping[str, TopExamples]) -> dict[str, Any]:
    route, every = found.because, [*found.parts, *found.opposing]
    lanes = [found.predicted, route.word.pos if route else None, *(part.source for part in every)]
    # A block's heads come before its MLP.
    cells = [(part.pos, 2 * part.layer + (part.kind != "head")) for part in every]
    layout = lay_out(cells, (lane for lane in lanes if lane is not None))
    looks = lesson.cached(("looks", found), lambda: _looks(every, lesson))
    parts = [
        _part(part)
        | {"is_on_route": route is not None and part in route.parts, "looks": look}
        | {"passages": _passages(lesson, part, examples)}
        for part, look in zip(every, looks, strict=True)
    ]
    return {
        "probability": found.probability,
        "quantity": found.quantity.replace("log odds", "log-odds").replace("logprob", "log p"),
        "parts": parts,
        "layout": layout._asdict(),
        "links": found.to_json()["links"],
    }


def _looks(parts: list[Component], lesson: Lesson) -> list[str | None]:
    """For each head, why it attends to the token that it reads."""
    names = [part.edit.tap.removesuffix(".z") for part in parts if part.kind == "head"]
    scores = Scores(lesson.model, encoded(lesson.ids), lesson.edits, names)

    def told(part: Component) -> str | None:
        if part.source is None or not part.pos:
            return None
        name = part.edit.tap.removesuffix(".z")
        return looking(scores.split(name, part.index, part.pos, part.source), lesson.labels)

    return list(map(told, parts))


def _part(part: Component) -> dict[str, Any]:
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
    peak = passage.peak
    return {
        "value": passage.value,
        "is_start": peak <= _BEFORE and peak < BEFORE,  # of all that the model read
        "before": on_one_line("".join(passage.tokens[max(0, peak - _BEFORE) : peak])),
        "token": on_one_line(passage.token),
        "after": on_one_line("".join(passage.tokens[peak + 1 : peak + 1 + _AFTER])),
    }
