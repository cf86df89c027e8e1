"""Reads and checks a suite's JSON file."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from ...io.text_files import TextFile
from ...support.errors import InputError
from .formulas import Formula


class _Region(BaseModel):
    region_number: int
    content: str


class _Condition(BaseModel):
    condition_name: str
    regions: list[_Region] = Field(min_length=1)


class _Item(BaseModel):
    item_number: int
    conditions: list[_Condition]


class _Meta(BaseModel):
    name: str = ""
    metric: Literal["sum"] = "sum"


class _Prediction(BaseModel):
    formula: str


class _File(BaseModel):
    meta: _Meta = _Meta()
    region_meta: dict[int, str] = {}
    predictions: list[_Prediction | str] = Field(min_length=1)
    items: list[_Item] = Field(min_length=1)


class Suite:
    COLUMNS = ("suite", "item", "condition", "region", "region_name", "content")

    def __init__(self, file: TextFile) -> None:
        try:
            self._file = _File.model_validate_json(file.text())
            self.name = self._file.meta.name or file.name
            texts = (p if isinstance(p, str) else p.formula for p in self._file.predictions)
            self.formulas = list(map(Formula, texts))
            self._check_items()
        except ValidationError as error:
            first = error.errors()[0]
            place = f"at {'.'.join(map(str, first['loc']))}, " if first["loc"] else ""
            raise InputError(
                f"{file.name} is not a suite in SyntaxGym's JSON: {place}{first['msg']}."
            ) from None
        except InputError as error:
            raise InputError(f"{file.name}: {error}") from None

    def rows(self) -> Iterator[list[object]]:
        """The cells of each region, in the order in which it is read."""
        for item in self._file.items:
            for condition in item.conditions:
                for region in sorted(condition.regions, key=lambda own: own.region_number):
                    number = region.region_number
                    place = [self.name, item.item_number, condition.condition_name, number]
                    yield [*place, self._file.region_meta.get(number, ""), region.content]

    def _check_items(self) -> None:
        wanted = [region for formula in self.formulas for region in formula.regions]
        seen = set[int]()
        for item in self._file.items:
            conditions = [(own.condition_name, None) for own in item.conditions]
            regions = [
                (c.condition_name, r.region_number) for c in item.conditions for r in c.regions
            ]
            present = [*conditions, *regions]
            if item.item_number in seen or len(set(present)) < len(present):
                raise InputError(f"Item {item.item_number}, or a part of it, is there twice.")
            seen.add(item.item_number)
            for condition, number in wanted:
                if (condition, number) not in present:
                    raise InputError(
                        f"A prediction needs ({'*' if number is None else number};%{condition}%), "
                        f"which item {item.item_number} lacks."
                    )
