"""Edits: immutable descriptions of a change to a tap, and their JSON form."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..support import checks
from ..support.errors import InputError
from ..support.foreign import as_numpy, as_python, is_list, is_tensor
from .config import INGREDIENTS
from .marks import EncodedPrompt, located, marks_in
from .ops import Array
from .spellings import canonical
from .taps import Tap, matching

Selection: TypeAlias = int | Sequence[int] | slice | None
Positions: TypeAlias = Selection | str | Sequence[int | str]  # a str is a prompt's mark
SomeEdit = TypeVar("SomeEdit", bound="Edit")
SELECTORS = ("pos", "head", "neuron", "key", "feature")


@dataclass(frozen=True, eq=False)
class Edit:
    """A change to the taps that `tap` names or matches.

    Each selector takes a number, a list, or a slice with no step. The default is the whole axis.

    Args:
        pos: Positions, or marks of `Prompts`. A negative one counts from the prompt's end.
        head: Attention heads.
        neuron: MLP neurons.
        key: Key positions or marks, in scores and patterns.
        feature: Features of a sparse autoencoder.
    """

    tap: str
    _: KW_ONLY
    pos: Positions = None
    head: Selection = None
    neuron: Selection = None
    key: Positions = None
    feature: Selection = None

    def __post_init__(self) -> None:
        self._set("tap", canonical(self.tap))
        for name in SELECTORS:
            self._set(name, checked_selection(name, getattr(self, name)))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _change(self, part: Array, *operands: Array) -> Array:
        """The selected part's new value."""
        raise InputError("Edit is only the base of Zero, Scale, Add, Replace and the other edits.")

    def to_json(self) -> dict[str, Any]:
        """A plain dictionary, such as {"op": "zero", "tap": "blocks.9.attn.z", "head": 9}."""
        given = {name: _plain(value) for name, value in self._arguments().items()}
        return {"op": type(self).__name__.lower(), **given}

    @staticmethod
    def from_json(entry: Mapping[str, Any]) -> "Edit":
        """The edit that `to_json` describes."""
        if not isinstance(entry, Mapping):
            raise InputError(f'An edit is an object like {{"op": "zero", "tap": ...}}: {entry!r}.')
        op = checks.choice("An edit's op", entry.get("op"), _OPS)
        arguments = {key: value for key, value in entry.items() if key != "op"}
        known = {own.name: own for own in fields(_OPS[op]) if own.init}
        for key in arguments:
            checks.choice(f"A field of a {op} edit", key, known)
        for key, own in known.items():
            if own.default is MISSING and key not in arguments:
                raise InputError(f"A {op} edit needs a {key}.")
            bounds = arguments.get(key)
            if isinstance(bounds, Mapping) and set(bounds) <= {"start", "stop"}:
                arguments[key] = slice(bounds.get("start"), bounds.get("stop"))
        return _OPS[op](**arguments)

    def _arguments(self) -> dict[str, Any]:
        ordered = sorted(fields(self), key=lambda own: bool(own.kw_only))
        values = {own.name: getattr(self, own.name) for own in ordered if own.init}
        return {name: value for name, value in values.items() if value is not None}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Edit) or type(other) is not type(self):
            return NotImplemented
        return _plain(self._arguments()) == _plain(other._arguments())  # type: ignore[no-any-return]

    def __hash__(self) -> int:
        return hash((type(self), self.tap))

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            if getattr(value, "ndim", 0):
                return f"<array {list(value.shape)}>"
            return repr(_plain(value))

        words = [
            f"{name}={value!r}" if name in (*SELECTORS, "per_position", "layers") else show(value)
            for name, value in self._arguments().items()
            if value is not False
        ]
        return f"{type(self).__name__}({', '.join(words)})"


@dataclass(frozen=True, eq=False, repr=False)
class Zero(Edit):
    """Set the selection to zero."""

    def _change(self, part: Array, *operands: Array) -> Array:
        return 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Scale(Edit):
    """Multiply the selection by `factor`."""

    factor: float

    def __post_init__(self) -> None:
        super().__post_init__()
        factor = checks.number("factor", as_python(self.factor))
        self._set("factor", self.factor if is_learned(self.factor) else factor)

    def _change(self, part: Array, *operands: Array) -> Array:
        is_live = is_tensor(part) == is_tensor(self.factor) and not isinstance(part, np.ndarray)
        return part * (self.factor if is_live else float(as_python(self.factor)))


@dataclass(frozen=True, eq=False, repr=False)
class WithValue(Edit):
    value: ArrayLike

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            with np.errstate(over="ignore"):  # infinity is a value that scores can take
                value = as_numpy(self.value).astype(np.float32, casting="same_kind")
        except (TypeError, ValueError):
            raise InputError("An edit's value must be a number or an array of numbers.") from None
        if np.isnan(value).any():
            raise InputError("An edit's value must not hold NaN.")
        value.flags.writeable = False
        self._set("value", self.value if is_learned(self.value) else value)


@dataclass(frozen=True, eq=False, repr=False)
class Add(WithValue):
    """Add `value`, which has the shape of the selection or of the whole tap, or broadcasts."""

    def _change(self, part: Array, *operands: Array) -> Array:
        return part + operands[0]


@dataclass(frozen=True, eq=False, repr=False)
class Replace(WithValue):
    """Put in `value`, which has the shape of the selection or of the whole tap, or broadcasts."""

    def _change(self, part: Array, *operands: Array) -> Array:
        return operands[0]


@dataclass(frozen=True, eq=False, repr=False)
class Noise(Edit):
    """Add Gaussian noise of this standard `deviation`. It is fixed by seed, tap and position."""

    deviation: float
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("deviation", checks.number("deviation", self.deviation, 0))
        self._set("seed", checks.whole("seed", self.seed, 0, 2**64))

    def _change(self, part: Array, *operands: Array) -> Array:
        return part + operands[0]


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Edit):
    """Put in `function(selection, *reads)`.

    `reads` names earlier taps of the same call; "attn.q" means the one in the edited block. They
    arrive at the positions being edited, except that keys and values cover every position so far
    when scores or a pattern is edited.

    The function may mix positions, so generation reruns the whole text for each new token.
    `per_position=True` promises that it does not. Generation then keeps its KV cache, and calls the
    function once for the prompt and once for each new token.
    """

    function: Callable[..., Array]
    _: KW_ONLY
    reads: Sequence[str] = ()
    per_position: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function):
            raise InputError(f"Apply needs a function, not {self.function!r}.")
        names = [self.reads] if isinstance(self.reads, str) else self.reads
        self._set("reads", tuple(map(canonical, names)))

    def _change(self, part: Array, *operands: Array) -> Array:
        return self.function(part, *operands)

    def to_json(self) -> dict[str, Any]:
        raise InputError("Apply holds a function, so it has no JSON form.")


@dataclass(frozen=True, eq=False, repr=False)
class Without(Edit):
    """Take an ingredient out of the model, everywhere or in some `layers`.

    The names are "positions", "scaling", "mask", "norm", "activation", "mlp" and "residual".
    """

    name: str
    _: KW_ONLY
    layers: Selection = None
    tap: str = field(default="*embed", init=False)  # all that follows this tap may change

    def __post_init__(self) -> None:
        checks.choice("The ingredient", self.name, INGREDIENTS)
        self._set("layers", checked_selection("layers", self.layers))
        if chosen := [name for name in SELECTORS if getattr(self, name) is not None]:
            raise InputError(f"Without takes layers, and cannot be selected by {chosen[0]}.")

    def _change(self, part: Array, *operands: Array) -> Array:
        return part


_OPS: dict[str, type[Edit]] = {
    op.__name__.lower(): op for op in (Zero, Scale, Add, Replace, Noise, Without)
}

# For all prompts alike, or a function that gives them for a prompt's index.
EditsOfEach: TypeAlias = Edit | Iterable[Edit] | Callable[[int], Edit | Iterable[Edit]] | None


def is_learned(value: object) -> bool:
    """Whether it requires gradients. Edits hold such a tensor by reference, and do not copy it."""
    return bool(getattr(value, "requires_grad", False))


def may_mix_positions(edits: Iterable[Edit]) -> bool:
    """Whether a function must be shown every position, which a KV cache would hide from it."""
    return any(isinstance(edit, Apply) and not edit.per_position for edit in edits)


def frozen(edits: Iterable[Edit]) -> tuple[Edit, ...]:
    """The edits with a snapshot of each learned tensor, for a result that outlives the call."""

    def freeze(edit: Edit) -> Edit:
        learned = {key: as_numpy(v) for key, v in edit._arguments().items() if is_learned(v)}
        return replace(edit, **learned) if learned else edit  # type: ignore[arg-type]

    return tuple(map(freeze, edits))


def checked_edits(edits: Edit | Iterable[Edit] | None) -> tuple[Edit, ...]:
    edits = edits or ()
    listed = tuple(edits) if isinstance(edits, Iterable) else (edits,)
    for edit in listed:
        if not isinstance(edit, Edit):
            raise InputError(
                f"edits takes Zero, Scale, Add, Replace, Noise, Apply and Without, not {edit!r}."
            )
    return listed


def edits_of_each(edits: EditsOfEach) -> Callable[[int], tuple[Edit, ...]]:
    if callable(edits):
        function = edits
        return lambda index: checked_edits(function(index))
    shared = checked_edits(edits)
    return lambda index: shared


def reusable(edits: EditsOfEach) -> EditsOfEach:
    """The same edits in a form that can be read twice, as a generator cannot."""
    return edits if callable(edits) else checked_edits(edits)


def taken_away(edits: Iterable[Edit]) -> list[str]:
    """The ingredients that these edits remove, from any layer."""
    return [edit.name for edit in edits if isinstance(edit, Without)]


def selected(edit: SomeEdit, **selectors: Any) -> SomeEdit:
    """The edit with other selectors. Any array is shared, not checked and copied again."""
    other = copy.copy(edit)
    for name, selection in selectors.items():
        other._set(name, checked_selection(name, selection))
    return other


def at_marks(edit: Edit, prompt: EncodedPrompt, taps: Mapping[str, Tap]) -> Edit:
    """The edit with a prompt's positions in place of its marks."""
    if not (marks_in(edit.pos) or marks_in(edit.key)):
        return edit
    for tap in matching(taps, edit.tap, to_edit=True):  # each must be on its marks' side
        pos = located(edit.pos, prompt.side(tap.in_source).marks)
        key = located(edit.key, prompt.side(tap.keys_in_source).marks)
    return selected(edit, pos=pos, key=key)


def checked_selection(name: str, selection: Any) -> Any:
    def is_index(value: object) -> bool:
        return checks.is_whole(value) or (isinstance(value, str) and name in ("pos", "key"))

    def plain(value: Any) -> Any:
        return value if value is None or isinstance(value, str) else int(value)

    if selection is None:
        return None
    selection = as_python(selection)
    if is_index(selection):
        return plain(selection)
    if isinstance(selection, slice) and selection.step is None:
        ends = (selection.start, selection.stop)
        if all(end is None or is_index(end) for end in ends):
            return slice(*map(plain, ends))
    elif is_list(selection):
        indices = tuple(selection)
        if indices and all(map(is_index, indices)):
            return tuple(map(plain, indices))
    raise InputError(
        f"{name} must be a whole number, a list of them or a slice with no step, not {selection!r:.80}."
    )


def _plain(value: Any) -> Any:
    match value:
        case tuple():
            return list(value)
        case slice():
            return {"start": value.start, "stop": value.stop}
        case dict():
            return {key: _plain(entry) for key, entry in value.items()}
    return as_python(value)
