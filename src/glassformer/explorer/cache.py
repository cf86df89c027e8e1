"""An LRU cache of one model's forward passes, so that changing the focus is cheap."""

from ..core.edits import Edit
from ..engine.model import Model, reader_of
from ..engine.sampling import Sampling
from ..tour import Focus, Lesson
from .view import View

# About 200 MB for GPT-2. The latest pass and its unedited version are kept at any length.
MOST_KEPT_TOKENS = 1024
_LEAST_COST = 16  # tokens, as even the shortest pass keeps a row of logits


class LessonCache:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._lessons: list[Lesson] = []  # the most recently used last

    def ids(self, prompt: str, added: list[int]) -> list[int]:
        reader = reader_of(self.model)
        return reader.read(reader.read(prompt) + added)

    def open(self, view: View) -> tuple[Lesson, Focus]:
        sampling = Sampling(view.temperature, view.top_k, view.top_p)
        lesson = self.lesson(self.ids(view.prompt, view.added), view.edits(), view.layer)
        position = None if view.position is None else min(view.position, len(lesson.ids) - 1)
        place = (view.layer, view.head, position, view.neuron)
        return lesson, lesson.focus(*place, sampling=sampling, seed=view.seed)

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
