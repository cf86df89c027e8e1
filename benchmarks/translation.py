"""t5-small with four beams beside CTranslate2, its BLEU at each precision, and its memory."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import sacrebleu

from .launching import launch
from .report import Setup, progress, ratio, table
from .workers import Entrant, Worker

MODEL = "google-t5/t5-small"
JOBS = {"One at a time": (1, 6), "Batches of 32": (32, 32)}  # the batch's size, and the sentences
OURS, THEIRS = (
    {p: Entrant(f"{name} {p}", f"{name.lower()}_translator", p) for p in ("f32", "int8")}
    for name in ("Glassformer", "CTranslate2")
)


def run(setup: Setup) -> dict[str, str]:
    english, german = (
        (setup.data / f"newstest2013/first500.{code}").read_text("utf-8").splitlines()
        for code in ("eng", "deu")
    )
    entrants = [*OURS.values(), *THEIRS.values()]
    rates = {(job, entrant): [] for job in JOBS for entrant in entrants}
    with ExitStack() as stack:
        workers = {e: stack.enter_context(Worker(e, MODEL, setup.threads)) for e in entrants}
        for number in range(setup.rounds):
            for job, entrant in list(rates)[:: -1 if number % 2 else 1]:
                size, count = JOBS[job]
                rates[job, entrant].append(workers[entrant].call(_rate, english[:count], size))
                progress(f"{job}  {entrant.name}  {rates[job, entrant][-1]:.0f}")
        texts = {p: workers[entrant].call(_texts, english) for p, entrant in OURS.items()}
    rows = []
    for job in JOBS:
        fastest = max(THEIRS.values(), key=lambda entrant, job=job: median(rates[job, entrant]))
        speeds = [f"{median(rates[job, entrant]):.0f}" for entrant in entrants]
        pairs = ((OURS["f32"], THEIRS["f32"]), (OURS["int8"], fastest))
        rows.append([job, *speeds, *(ratio(rates[job, a], rates[job, b]) for a, b in pairs)])
    header = [
        "Tokens a second",
        *(e.name for e in entrants),
        "f32 over its f32",
        "int8 over its best",
    ]
    bleu = {p: sacrebleu.corpus_bleu(own, [german]).score for p, own in texts.items()}
    small, large = (_peak(setup, english, count) for count in (1000, 10_000))
    summary = (
        f"BLEU on the first {len(english)} sentences is {bleu['f32']:.2f} in f32 and "
        f"{bleu['int8']:.2f} in int8. In int8, a file of 10,000 two-word lines peaks at\n"
        f"{large / 1e6:.0f} MB, **{large / small:.2f}x** of one of 1,000."
    )
    return {"translation": f"{table(header, rows)}\n\n{summary}"}


def _rate(engine, sentences: list[str], batch_size: int) -> float:
    start = time.perf_counter()
    tokens = sum(count for _, count in engine.translate(sentences, batch_size))
    return tokens / (time.perf_counter() - start)


def _texts(engine, sentences: list[str]) -> list[str]:
    return [text for text, _ in engine.translate(sentences, 32)]


def _peak(setup: Setup, sentences: list[str], count: int) -> int:
    words = [word for word in " ".join(sentences).split() if word.isascii() and word.isalpha()]
    lines = (f"The {words[number % len(words)]}.\n" for number in range(count))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.txt").write_text("".join(lines), encoding="utf-8")
        flags = ["--to=de", "--precision=int8", f"--threads={setup.threads}"]
        return launch(["-m", "glassformer", "translate", "-f", f"{folder}/in.txt", *flags])[1]
