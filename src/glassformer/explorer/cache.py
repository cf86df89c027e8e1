"""An LRU cache of one model's forward passes, so that changing the focus is cheap."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from ..core.edits import Add, Edit
from ..core.marks import encoded
from ..core.weights import Floats
from ..engine.decoding.sampling import Sampling
from ..engine.model import Model, reader_of, runner_of
from ..lens.circuits.baselines import mean_baseline, word_baseline
from ..lens.circuits.words import covering
from ..support.errors import InputError
from ..tour import Focus, Lesson
from .view import Change, View

# About 200 MB for GPT-2. The latest pass and its unedited version are kept at any length.
MOST_KEPT_TOKENS = 1024
MOST_WHY_TOKENS = 128
_LEAST_COST = 16  # tokens, as even the shortest pass keeps a row of logits


class LessonCache:
    def __init__(self, model: Model, given: Sequence[Edit] = ()) -> None:
        """The `given` edits are in force in every view."""
        self.model, self._given = model, given
        self._lessons: list[Lesson] = []  # the most recently used last
        self._baseline = lru_cache(2)(self._uncached_baseline)

    def ids(self, prompt: str, added: list[int]) -> list[int]:
        reader = reader_of(self.model)
        return list(reader.read([*reader.read(prompt).ids, *added]).ids)

    def open(self, view: View) -> tuple[Lesson, Focus]:
        sampling = Sampling(view.temperature, view.top_k, view.top_p)
        ids = self.ids(view.prompt, view.added)
        lesson = self.lesson(ids, self.edits(view, ids), view.layer)
        position = None if view.position is None else min(view.position, len(lesson.ids) - 1)
        place = (view.layer, view.head, position, view.neuron)
        return lesson, lesson.focus(*place, sampling=sampling, seed=view.seed, norm=view.norm)

    def edits(self, view: View, ids: list[int]) -> list[Edit]:
        own = (edit for change in view.changes for edit in self._edits(change, ids, view))
        return [*self._given, *own]

    def standing_edits(self, view: View) -> list[Edit]:
        return [*self._given, *view.standing_edits()]

    def _edits(self, change: Change, ids: list[int], view: View) -> list[Edit]:
        """A part with a baseline is scaled about that, and not about zero."""
        scaling, position = change.edits(), change.position
        if change.baseline is None or position is None or change.kind == "block":
            return scaling
        runner_of(self.model).sequence(ids, scaling)  # refuses a part that is not there
        if position >= MOST_WHY_TOKENS:
            raise InputError(f"Only the first {MOST_WHY_TOKENS} tokens have baselines.")
        tap = scaling[0].tap
        word = change.baseline
        if word != "mean" and word > position:
            return []  # a later word cannot reach it
        read, edits = tuple(ids[: position + 1]), tuple(self.standing_edits(view))
        values = self._baseline(read, edits, word, change.instead)[tap]
        where: dict[str, Any] = {"pos": position, change.kind: change.index}
        return [*scaling, Add(tap, (1 - change.factor) * values[position, change.index], **where)]

    def _uncached_baseline(
        self,
        ids: tuple[int, ...],
        edits: tuple[Edit, ...],
        word: int | Literal["mean"],
        instead: str | None,
    ) -> Mapping[str, Floats]:
        prompt, reader = encoded(ids), reader_of(self.model)
        if word == "mean":
            return mean_baseline(self.model, prompt, edits).values
        if not (instead and instead.strip()):
            raise InputError(f"This edit does not say what replaces the word at {word}.")
        span = covering(self.model, prompt, False, [word])
        other = reader.read(
            span.replaced(prompt, reader.word_ids(span.respelled(instead))), {"bos": False}
        )
        return word_baseline(self.model, prompt, span, other, edits).values

    def lesson(self, ids: list[int], edits: list[Edit], layer: int | None = None) -> Lesson:
        found = next((x for x in self._lessons if (x.ids, list(x.edits)) == (ids, edits)), None)
        others = [x for x in self._lessons if x is not found]
        for other in others:
            if other.ids != ids or edits:
                other.close_block()
        while len(others) > 1 and _cost(others) + len(ids) > MOST_KEPT_TOKENS:
            # While edits change, the pass without them is the one to keep.
            others.remove(next(x for x in others if x.ids != ids or x.edits))
        self._lessons = others
        self._lessons.append(found or Lesson(self.model, ids, edits, layer))
        return self._lessons[-1]


def _cost(lessons: list[Lesson]) -> int:
    return sum(max(len(lesson.ids), _LEAST_COST) for lesson in lessons)
