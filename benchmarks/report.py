"""What a benchmark is given, and how its tables reach the docs."""

import datetime
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

from glassformer.backends.native import instruction_set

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


def machine(setup: Setup, *peers: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return (
        f"Measured on {datetime.date.today()}: {named[1] if named else platform.processor()}, "
        f"{setup.threads} threads, {instruction_set()} kernels, {setup.rounds} rounds.\n"
        f"Peers: {', '.join(f'{name} {version(name)}' for name in peers)}."
    )


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The median of the rounds' ratios, with their range. Each compares turns taken together."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return f"**{median(ratios):.2f}x** ({min(ratios):.2f} to {max(ratios):.2f})"


def update_docs(name: str, content: str) -> None:
    """Replace what stands between <!-- name --> and <!-- end --> in the page that has them."""
    marker = f"<!-- {name} -->\n"
    pages = [page for page in DOCS.glob("*.md") if marker in page.read_text(encoding="utf-8")]
    if len(pages) != 1:
        raise LookupError(f"The docs need one place marked {marker}")
    before, _, rest = pages[0].read_text(encoding="utf-8").partition(marker)
    after = rest[rest.index("<!-- end -->") :]
    pages[0].write_text(f"{before}{marker}{content}\n{after}", encoding="utf-8")
