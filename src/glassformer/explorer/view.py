"""What the page may ask for. It can name no file, and no model but those given at the start."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..core.edits import Edit, Scale
from ..tour import STOPS

Index = Annotated[int, Field(ge=0, le=2**31)]
Replacement = Annotated[str, Field(max_length=100)]
_RUN = r"^(copy|sort|text)\.[0-9]{1,9}\.[a-z-]{0,80}"  # its task, its seed, and what it lacks
RunName = Annotated[str, Field(pattern=f"{_RUN}$")]
RunAtStep = Annotated[str, Field(pattern=f"{_RUN}@[0-9]{{1,6}}$")]
HeadName = Annotated[str, Field(pattern=r"^(encoder|decoder|cross)\.[0-9]{1,3}\.[0-9]{1,3}$")]

RUN = "run"  # as a view's model: that of its own run


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Change(Strict):
    """A head, a neuron or a whole block, scaled at one position or at all."""

    kind: Literal["head", "neuron", "block"]
    layer: Index
    index: Index = 0
    factor: float = Field(ge=-100, le=100)
    position: Index | None = None
    # What a factor of 0 leaves: zero, the part's mean, or its value when this token is replaced.
    baseline: Index | Literal["mean"] | None = None
    instead: Replacement | None = None  # what that token's word is replaced by

    def edits(self) -> list[Edit]:
        block, factor, pos = f"blocks.{self.layer}", self.factor, self.position
        if self.kind == "head":
            return [Scale(f"{block}.attn.z", factor, head=self.index, pos=pos)]
        if self.kind == "neuron":
            return [Scale(f"{block}.mlp.post", factor, neuron=self.index, pos=pos)]
        return [Scale(f"{block}.{name}", factor, pos=pos) for name in ("attn_out", "mlp_out")]


class View(Strict):
    model: str | None = None  # by default, the first
    prompt: str
    added: list[Index] = []  # tokens drawn after it, which its text might not split into again
    changes: list[Change] = Field([], max_length=64)
    page: Literal["map", "stop", "why", "compare", "translate", "learn"] = "stop"
    stop: int = Field(1, ge=1, le=len(STOPS))
    layer: Index | None = None
    head: Index | None = None
    position: Index | None = None
    neuron: Index | None = None
    norm: Literal[1, 2] = 1
    temperature: float = 1
    top_k: Index = 0
    top_p: float = 1
    seed: Index = 1
    answer: Index | None = None  # the token that Why explains; by default, the likeliest
    because: Index | Literal["none"] | None = None  # the word that Why follows
    instead: Replacement | None = None  # the user's own for that word
    quick: bool = False  # whether Why may answer with its pair alone, and leave the route for later
    other: str | None = None  # Compare's second prompt
    over: Literal["heads", "positions"] = "heads"
    source: str | None = None  # the sentence that Translate reads
    target: str | None = None  # a translation of the user's own
    to: str = "de"
    shown: HeadName | None = None  # the head that Translate shows; by default, means over heads
    off: list[HeadName] = Field([], max_length=64)  # the heads that it runs without
    download: bool = False  # whether the user has agreed to fetch its model
    without: bool = False  # whether a stop shows what the model does without its ingredient
    run: RunName = "copy.0.mlp"
    step: Index = 0  # up to which it is to be trained, and at which its model is shown
    against: RunAtStep | None = None  # another run, for the same chart
    text: str | None = None  # what a run of the task "text" learns from

    @property
    def runs(self) -> list[tuple[str, int]]:
        """The runs that it needs, and how far."""
        if self.model != RUN:
            return []
        other, _, step = (self.against or "").partition("@")
        is_compared = other and self.page == "learn"
        return [(self.run, self.step), *([(other, int(step))] if is_compared else [])]

    def standing_edits(self) -> list[Edit]:
        """Omits single-position edits: Why's ablations must not change its own graph."""
        return [
            edit for change in self.changes if change.position is None for edit in change.edits()
        ]


class ModelRequest(Strict):
    name: str | None = None  # by default, the first


class ArithmeticRequest(Strict):
    """Asks for the arithmetic behind one number of a view."""

    view: View
    kind: str
    index: Index


class ExerciseRequest(Strict):
    """Asks for an exercise, or with an answer or a view, whether that is right."""

    id: str
    variant: Index
    answer: Annotated[str, Field(max_length=200)] | None = None
    view: View | None = None
