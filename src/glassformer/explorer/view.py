"""What the page asks for, and the answer. A request can name no model and no file."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..core.edits import Edit, Scale
from ..engine.model import Model, reader_of, runner_of
from ..engine.results import top_indices
from ..engine.sampling import Sampler, Sampling
from ..tour import STOPS, Focus, Lesson
from ..tour.jsonable import jsonable
from ..tour.lesson import MOST_TOKENS
from ..tour.prediction import distribution
from .script import script

_CANDIDATES = 10

Index = Annotated[int, Field(ge=0, le=2**31)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Change(Strict):
    """A head, a neuron or a whole block, scaled at every position."""

    kind: Literal["head", "neuron", "block"]
    layer: Index
    index: Index = 0
    factor: float = Field(ge=-100, le=100)

    def edits(self) -> list[Edit]:
        block = f"blocks.{self.layer}"
        if self.kind == "head":
            return [Scale(f"{block}.attn.z", self.factor, head=self.index)]
        if self.kind == "neuron":
            return [Scale(f"{block}.mlp.post", self.factor, neuron=self.index)]
        return [Scale(f"{block}.{name}", self.factor) for name in ("attn_out", "mlp_out")]


class View(Strict):
    prompt: str
    added: list[Index] = []  # tokens drawn after it, which its text might not split into again
    changes: list[Change] = Field([], max_length=64)
    stop: int = Field(1, ge=1, le=len(STOPS))
    layer: Index | None = None
    head: Index | None = None
    position: Index | None = None
    neuron: Index | None = None
    temperature: float = 1
    top_k: Index = 0
    top_p: float = 1
    seed: Index = 1


class LessonCache:
    """Answers views of one model, keeping the last passes so that looking around costs little."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._lessons: list[Lesson] = []  # the most recently used last

    def open(self, view: View) -> tuple[Lesson, Focus]:
        reader = reader_of(self.model)
        edits = [edit for change in view.changes for edit in change.edits()]
        sampling = Sampling(view.temperature, view.top_k, view.top_p)
        lesson = self._lesson(reader.read(reader.read(view.prompt) + view.added), edits)
        position = None if view.position is None else min(view.position, len(lesson.ids) - 1)
        place = (view.layer, view.head, position, view.neuron)
        return lesson, lesson.focus(*place, sampling=sampling, seed=view.seed)

    def answer(self, view: View) -> Any:
        lesson, focus = self.open(view)
        unedited = self._lesson(lesson.ids, []) if lesson.edits else None
        code = script(lesson, focus, STOPS[view.stop - 1].name, view.prompt, view.added)
        shown = scene(lesson, focus, unedited)
        return shown | {"stop": stop(lesson, focus, view.stop), "python": code}

    def _lesson(self, ids: list[int], edits: list[Edit]) -> Lesson:
        found = next((x for x in self._lessons if (x.ids, list(x.edits)) == (ids, edits)), None)
        self._lessons = [x for x in self._lessons if x is not found]
        # Keep one other. While edits change, that should be the pass without them.
        plain_twin = [x for x in self._lessons if x.ids == ids and not x.edits]
        self._lessons = (plain_twin or self._lessons)[-1:]
        self._lessons.append(found or Lesson(self.model, ids, edits))
        return self._lessons[-1]


def outline(model: Model) -> dict[str, Any]:
    config = model.config
    return {
        "name": model.name,
        "precision": model.precision,
        "layers": config.n_layers,
        "heads": config.n_heads,
        "neurons": config.d_mlp,
        "context": min(config.context, MOST_TOKENS),
        "parallel": runner_of(model).anatomy.is_parallel(0),
        "stops": [{"name": entry.name, "title": entry.title} for entry in STOPS],
    }


def stop(lesson: Lesson, focus: Focus, number: int) -> Any:
    return {"number": number, **jsonable(STOPS[number - 1].visit(lesson, focus))}


def scene(lesson: Lesson, focus: Focus, unedited: Lesson | None) -> Any:
    """What is always in view: the tokens, the focus and the prediction."""
    probs = lesson.softmax(lesson.last_logits)
    chances = distribution(lesson, focus, lesson.last_logits, lesson.ids)
    before = unedited.softmax(unedited.last_logits) if unedited else None
    real = probs[: len(chances)]
    shown = top_indices(real, _CANDIDATES)
    if before is not None:  # what an edit has toppled stays in view
        fallen = [i for i in top_indices(before[: len(real)], 3) if i not in shown[:7]]
        shown = [i for i in shown if i not in fallen][: _CANDIDATES - len(fallen)] + fallen
        shown.sort(key=lambda i: -real[i])

    def row(share: Any) -> dict[str, Any]:
        earlier = None if before is None else share(before)
        return {"prob": share(probs), "chance": share(chances), "before": earlier}

    drawn = Sampler(focus.seed, 0, lesson.ids).draw(chances)
    return jsonable(
        {
            "tokens": lesson.labels,
            "ids": lesson.ids,
            "focus": {"layer": focus.layer, "head": focus.head, "position": focus.position},
            "prediction": {
                "candidates": [
                    {"id": i, "label": lesson.label(i), **row(lambda p, i=i: p[i])} for i in shown
                ],
                "rest": row(lambda p: p.sum(dtype=float) - p[shown].sum(dtype=float)),
                "others": len(probs) - len(shown),
                "kept": int((chances > 0).sum()),
                "cut": real[chances == 0].sum(dtype=float),
                "drawn": drawn,
                "ends": drawn in reader_of(lesson.model).special_ids.ends,
            },
        }
    )
