"""Results that have rows: they print, show in a notebook and convert to data frames."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from ..support import checks
from ..support.extras import require
from .table import Table

Library: TypeAlias = Literal["pandas", "polars"]


class Tabular:
    """A result that has rows."""

    def to_frame(self, library: Library = "pandas") -> Any:
        """A DataFrame of pandas or Polars, with a row for each value."""
        return data_frame(self._columns(), library)

    def _columns(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def _table(self) -> Table:
        """What is worth reading of it."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def columns_of(records: Sequence[Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: [getattr(record, name) for record in records] for name in names}


def data_frame(columns: Mapping[str, Any], library: Library) -> Any:
    module = require(checks.choice("library", library, ("pandas", "polars")), library, "to_frame")
    return module.DataFrame(dict(columns))
