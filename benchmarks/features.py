"""Every job that users call, small and large, beside the time of its matrix products alone.

A tokenizer has no products, so it stands beside the library that it is built on.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import tokenizers

import glassformer as gf
from glassformer.engine.model import runner_of

from .report import Setup, progress, table
from .stopwatch import timing

MASKED = "google-bert/bert-base-uncased"
SIZES = {"small": 1, "large": 40}  # sentences
CLEAN, CORRUPT = (
    f"When Mary and John went to the {{}}, {name} gave a drink to" for name in ("John", "Mary")
)
PLACES = ("store", "park", "school", "beach", "office", "station", "garden", "market")
NAMES = (" Mary", " John")
_PRODUCTS = {"linear", "product"}


@dataclass(frozen=True)
class Inputs:
    sentences: list[str]
    folder: Path
    data: Path

    @property
    def text(self) -> str:
        return " ".join(self.sentences)

    @property
    def contexts(self) -> list[str]:
        return [" ".join(own.split()[:8]) for own in self.sentences]

    @property
    def prompts(self) -> tuple[list[str], list[str]]:
        places = PLACES[: len(self.sentences)]
        return list(map(CLEAN.format, places)), list(map(CORRUPT.format, places))

    @property
    def fact(self) -> str:
        return " ".join([*self.sentences[1:4], "Germany is a country whose capital is"])

    @property
    def suites(self) -> list[Path]:
        return sorted(self.data.glob("syntaxgym/*.json"))[: len(self.sentences)]

    def file(self, lines: list[str]) -> Path:
        path = self.folder / "lines.txt"
        path.write_text("\n".join(lines) + "\n", "utf-8")
        return path


@dataclass(frozen=True)
class Job:
    name: str
    call: Callable[[gf.Model, Inputs], object]
    command: Callable[[Inputs], list[Any]] | None = None
    model: str | None = None


def _pairs(x: Inputs) -> Path:
    return x.file([own for good in x.sentences for own in (good, good.replace(" ", " the ", 4))])


JOBS = [
    Job(
        "Surprisal",
        lambda m, x: gf.surprisal(m, x.sentences),
        lambda x: ["surprisal", x.file(x.sentences)],
    ),
    Job(
        "Surprisal, all layers",
        lambda m, x: gf.surprisal(m, x.sentences[:10], layers="all"),
        lambda x: ["surprisal", x.file(x.sentences[:10]), "--layers", "all"],
    ),
    Job(
        "Masked scoring",
        lambda m, x: gf.surprisal(m, x.sentences[:6]),
        lambda x: ["surprisal", x.file(x.sentences[:6]), "-m", MASKED],
        MASKED,
    ),
    Job("Word vectors", lambda m, x: gf.word_vectors(m, x.sentences, "blocks.6.resid_post")),
    Job(
        "Minimal pairs",
        lambda m, x: gf.pairs_file(m, _pairs(x), alternating="good-first"),
        lambda x: ["pairs", _pairs(x), "--alternating", "good-first"],
    ),
    Job(
        "Cloze",
        lambda m, x: gf.cloze_file(m, x.file(x.contexts), x.folder / "cloze.csv"),
        lambda x: ["cloze", x.file(x.contexts)],
    ),
    Job(
        "Suites",
        lambda m, x: [gf.suite_file(m, suite) for suite in x.suites],
        lambda x: ["suite", *x.suites],
    ),
    Job(
        "Perplexity",
        lambda m, x: gf.perplexity(m, x.text),
        lambda x: ["perplexity", x.file([x.text])],
    ),
    Job("Trace", lambda m, x: m.trace(" ".join(x.sentences[:10]))),
    Job("Logit lens", lambda m, x: gf.lens.logit_lens(m, " ".join(x.sentences[:10]))),
    Job("Logit attribution", lambda m, x: gf.lens.attribute(m, x.prompts[0], NAMES)),
    Job("Patching", lambda m, x: gf.lens.patch(m, *(own[:3] for own in x.prompts), NAMES)),
    Job("Attribution patching", lambda m, x: gf.lens.attribution_patch(m, *x.prompts, NAMES)),
    Job("Edges", lambda m, x: gf.lens.edges(m, *x.prompts, NAMES)),
    Job("Why", lambda m, x: gf.lens.why(m, x.fact), lambda x: ["why", x.fact]),
]


def run(setup: Setup) -> dict[str, str]:
    sentences = (setup.data / "newstest2013/first500.eng").read_text("utf-8").splitlines()[100:]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for job in JOBS:
            model = gf.load(job.model or setup.model, threads=setup.threads)
            job.call(model, Inputs(sentences[-1:], Path(folder), setup.data))
            for size, count in SIZES.items():
                progress(f"features  {job.name}  {size}")
                inputs = Inputs(sentences[:count], Path(folder), setup.data)
                rounds = [_round(job, model, inputs) for _ in range(setup.rounds)]
                rows.append(_row(f"{job.name}, {size}", rounds))
        rows += _tokenizing(setup, Path(folder))
    header = ["Job", "Products", "Library", "Over products", "Command"]
    return {"features": table(header, rows)}


def _round(job: Job, model: gf.Model, inputs: Inputs) -> list[float]:
    with timing(runner_of(model).ops, _PRODUCTS) as products:
        library = _seconds(lambda: job.call(model, inputs))
    command = [_command(*job.command(inputs))] if job.command else []
    return [products.seconds, library, *command]


def _tokenizing(setup: Setup, folder: Path) -> Iterator[list[str]]:
    ours, theirs = gf.load_tokenizer(setup.model), tokenizers.Tokenizer.from_pretrained(setup.model)
    whole = (setup.data / "tinyshakespeare.txt").read_text("utf-8")
    for name, text in {"10 kB": whole[:10_000], "4 MB": (4 * whole)[:4_000_000]}.items():
        (folder / "text.txt").write_text(text, "utf-8")
        rounds = [
            [
                _seconds(lambda text=text: theirs.encode(text).ids),
                _seconds(lambda text=text: ours.encode(text)),
                _command("tokens", "-f", folder / "text.txt"),
            ]
            for _ in range(setup.rounds)
        ]
        yield _row(f"Tokenizing {name}, beside `tokenizers`", rounds)


def _row(name: str, rounds: list[list[float]]) -> list[str]:
    floor, library, *command = (f"{median(own):.3g} s" for own in zip(*rounds, strict=True))
    over = median(own[1] / own[0] for own in rounds)
    return [name, floor, library, f"**{over:.2f}x**", "".join(command)]


def _command(*arguments: object) -> float:
    line = [sys.executable, "-m", "glassformer", *map(str, arguments)]
    return _seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
