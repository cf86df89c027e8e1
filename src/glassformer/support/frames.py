"""Results as data frames."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from . import checks
from .extras import require

Library: TypeAlias = Literal["pandas", "polars"]


class Tabular:
    """A result that has rows."""

    def to_frame(self, library: Library = "pandas") -> Any:
        """A DataFrame of pandas or Polars, with a row for each value."""
        return data_frame(self._columns(), library)

    def _columns(self) -> Mapping[str, Any]:
        raise NotImplementedError


def data_frame(columns: Mapping[str, Any], library: Library) -> Any:
    module = require(checks.choice("library", library, ("pandas", "polars")), library, "to_frame")
    return module.DataFrame(dict(columns))
