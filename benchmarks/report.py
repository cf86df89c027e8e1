"""What a benchmark is given, and how its tables reach the docs."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

DOCS = Path(__file__).parent.parent / "docs"


@dataclass(frozen=True)
class Setup:
    model: str
    threads: int
    rounds: int
    data: Path
    text: list[int]  # token ids of real prose
    figures: Path  # the folder for charts
    llama_bench: Path | None = None


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The median of the rounds' ratios, with their range. Each compares turns taken together."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return f"**{median(ratios):.2f}x** ({min(ratios):.2f} to {max(ratios):.2f})"


def update_docs(name: str, content: str) -> None:
    """Replace what stands between <!-- name --> and <!-- end --> in the performance page."""
    page = DOCS / "performance.md"
    text, count = re.subn(
        f"(?s)(<!-- {name} -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}{content}\n{match[2]}",
        page.read_text(encoding="utf-8"),
    )
    if count != 1:
        raise LookupError(f"{page} needs one place marked <!-- {name} -->")
    page.write_text(text, encoding="utf-8")
