"""The passages in which each neuron or feature was largest."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...checkpoints.tensors import save_tensors
from ...core.weights import Floats, Ints
from ...display import notebook
from ...display.table import Table
from ...display.tabular import Tabular, columns_of
from ...display.text import sanitized
from ...support import checks
from ...tokenizers.tokenizer import spell

KEY, VERSION = "glassformer.harvest", 1  # of the file's metadata
BEFORE, AFTER = 24, 7  # tokens that are kept around the peak
SPAN = BEFORE + 1 + AFTER


@dataclass(frozen=True)
class Passage:
    value: float
    document: int  # from 0, over the whole corpus
    position: int  # of the peak, among the document's tokens
    tokens: list[str]
    values: list[float]  # for each of those
    peak: int  # its place among them
    text: str  # the tokens joined

    @property
    def token(self) -> str:
        return self.tokens[self.peak]

    def __str__(self) -> str:
        before, after = "".join(self.tokens[: self.peak]), "".join(self.tokens[self.peak + 1 :])
        line = sanitized(f"{before[-60:]}[{self.token}]{after[:20]}")
        return f"{self.value:7.2f}  " + line.replace("\n", "⏎")


class Passages(list[Passage]):
    """One unit's passages, the strongest first."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "It was never active."

    def _repr_html_(self) -> str:
        return notebook.coloured("Strongest passages", [(p.tokens, p.values) for p in self])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TopExamples(Tabular):
    """`examples[unit]` gives a neuron's or a feature's passages. Axes after `pos` are flattened."""

    description: Mapping[str, Any]  # the model, the tap and the settings
    frequency: Floats  # [unit]: the share of tokens at which it was above zero
    _places: Ints  # [unit, rank, 2]: the document and the position, or -1 where there is no passage
    _ids: NDArray[np.int32]  # [unit, rank, SPAN], or -1 outside the window
    _values: Floats
    _texts: Mapping[int, bytes]

    @property
    def tap(self) -> str:
        return str(self.description["tap"])

    @property
    def values(self) -> Floats:
        """[unit, rank]: the peaks, or NaN where there is no passage."""
        return np.where(self._places[..., 0] < 0, np.float32(np.nan), self._values[..., BEFORE])

    def __len__(self) -> int:
        return len(self.frequency)

    def __iter__(self) -> Iterator[Passages]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, unit: int) -> Passages:
        unit = checks.whole("A unit", unit, -len(self), len(self) - 1)
        passages = Passages()
        for rank in np.flatnonzero(self._places[unit, :, 0] >= 0):
            ids, values = self._ids[unit, rank], self._values[unit, rank]
            pieces = [self._texts[token] for token in ids[ids >= 0].tolist()]
            document, position = self._places[unit, rank].tolist()
            passage = Passage(
                float(values[BEFORE]),
                document,
                position,
                tokens=list(map(spell, pieces)),
                values=values[ids >= 0].tolist(),
                peak=int((ids[:BEFORE] >= 0).sum()),
                text=b"".join(pieces).decode("utf-8", "replace"),
            )
            passages.append(passage)
        return passages

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `load_harvest` reads, with no need of the model."""
        texts = {token: data.hex() for token, data in self._texts.items()}
        description = {**self.description, "version": VERSION, "kind": "examples", "texts": texts}
        tensors: dict[str, Any] = {"frequency": self.frequency, "places": self._places}
        tensors |= {"ids": self._ids, "values": self._values}
        save_tensors(path, tensors, {KEY: json.dumps(description)})

    def _table(self) -> Table:
        count = self.description["tokens"]
        return Table(
            f"<TopExamples of {len(self):,} units of {self.tap}, from {count:,} tokens>", (), ()
        )

    def _columns(self) -> dict[str, Any]:
        rows = [(unit, rank, p) for unit, own in enumerate(self) for rank, p in enumerate(own, 1)]
        fields = ("value", "document", "position", "token", "text")
        columns = columns_of([passage for *_, passage in rows], fields)
        return {"unit": [row[0] for row in rows], "rank": [row[1] for row in rows], **columns}


def read_examples(description: dict[str, Any], file: Any) -> TopExamples:
    """From the open file that `save` wrote. Raises now what reading its passages would raise later."""
    texts = {int(token): bytes.fromhex(data) for token, data in description.pop("texts").items()}
    frequency, places, ids, values = map(file.get_tensor, ("frequency", "places", "ids", "values"))
    units, ranks, _ = ids.shape
    shapes = [array.shape for array in (frequency, places, ids, values)]
    if shapes != [(units,), (units, ranks, 2), (units, ranks, SPAN), (units, ranks, SPAN)]:
        raise ValueError
    has_all_texts = set(np.unique(ids[ids >= 0]).tolist()) <= texts.keys()
    if not (has_all_texts and isinstance(description["tokens"], int)):
        raise ValueError
    return TopExamples(
        description=description,
        frequency=frequency,
        _places=places,
        _ids=ids,
        _values=values,
        _texts=texts,
    )
