"""What scoring changes inside the model, and the layers at which it reads predictions."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from ...core.edits import Apply, Edit, WithValue, checked_edits, frozen
from ...core.taps import matching
from ...engine.running.runner import Runner
from ...engine.running.sequences import Prediction, TokenSequence, predicting
from ...engine.unembedding import Translator, apply_translator
from ...support import checks
from ...support.errors import InputError
from ...support.foreign import as_list, is_list

Edits: TypeAlias = Edit | Iterable[Edit] | None
Layers: TypeAlias = int | Iterable[int] | Literal["all"]

# The columns of a position's values: its token's log-probability, the entropy in nats, and the
# probabilities of a space and of the text's end. A log-probability for each layer follows.
LOGPROB, ENTROPY, SPACE, END, LAYERS = range(5)


@dataclass(frozen=True)
class Readout:
    edits: tuple[Edit, ...] = ()
    layers: tuple[int, ...] = ()  # how many blocks come before each logit lens
    translators: Sequence[Translator | None] = ()  # for a tuned lens, one for each block's input

    @staticmethod
    def checked(
        runner: Runner,
        edits: Edits,
        layers: Layers | None = None,
        translators: Sequence[Translator | None] | None = None,
    ) -> "Readout":
        changes, blocks = frozen(checked_edits(edits)), runner.config.n_layers
        for edit in changes:
            matching(runner.architecture.taps, edit.tap, to_edit=True)
        maps = [] if translators is None else as_list(translators, "a list of translators")
        if translators is not None and layers is None:
            raise InputError("translators go with layers (--layers), the depths to read at.")
        if translators is not None and len(maps) != blocks:
            raise InputError(
                f"Give a translator, or None, for each of the {blocks} blocks' inputs."
            )
        return Readout(changes, checked_layers(layers, blocks), maps)

    @property
    def width(self) -> int:
        return LAYERS + len(self.layers)

    @property
    def has_function(self) -> bool:
        return any(isinstance(edit, Apply) for edit in self.edits)

    @property
    def has_positions(self) -> bool:
        return any(edit.pos is not None for edit in self.edits)

    @property
    def settings(self) -> dict[str, object]:
        """For the record, where they are not the defaults."""
        found: dict[str, object] = {"edits": list(map(_described, self.edits))}
        found |= {"layers": list(self.layers), "tuned_lens": bool(self.translators)}
        return {name: value for name, value in found.items() if value}

    def predict(
        self, runner: Runner, sequences: Sequence[TokenSequence], rows: Sequence[int]
    ) -> Iterator[tuple[list[int], Iterator[Prediction]]]:
        """Each layer's predictions in turn, with the columns that their log-probabilities fill."""
        if not self.layers:
            yield [LOGPROB], runner.predict(sequences, rows)
            return
        last = runner.config.n_layers
        columns = {layer: [LAYERS + index] for index, layer in enumerate(self.layers)}
        columns.setdefault(last, []).append(LOGPROB)

        wanted, at = predicting(sequences, rows)
        for depth, stream in zip(columns, runner.streams(sequences, columns), strict=True):
            x = stream[wanted]
            translator = self.translators[depth] if self.translators and depth < last else None
            if translator is not None:
                x = runner.ops.adopt(apply_translator(translator, runner.ops.numpy(x)))
            yield columns[depth], runner.predict_from(x, at)


def checked_layers(layers: Any, blocks: int) -> tuple[int, ...]:
    if layers is None:
        return ()
    if isinstance(layers, str):
        checks.choice("layers, unless it is a list of numbers,", layers, ["all"])
        return tuple(range(blocks + 1))
    given = as_list(layers, "a list of layers") if is_list(layers) else [layers]
    return tuple(sorted({checks.whole("A layer", layer, 0, blocks) for layer in given}))


def _described(edit: Edit) -> object:
    """Its JSON form, with an array's shape and hash in the array's place."""
    if isinstance(edit, Apply):
        return {"op": "apply", "tap": edit.tap}
    described = edit.to_json()
    if isinstance(edit, WithValue) and (value := np.asarray(edit.value)).ndim:
        digest = hashlib.sha256(value.tobytes()).hexdigest()
        described["value"] = {"shape": list(value.shape), "sha256": digest}
    return described
