"""A shuffled table of a million reading times, beside the plain text of its words."""

import csv
import random
import tempfile
import time
from pathlib import Path
from statistics import median

from .launching import launch
from .report import Setup, progress, ratio, table

PARTICIPANTS, TEXTS, WORDS = 100, 50, 200


def run(setup: Setup) -> dict[str, str]:
    words = (setup.data / "wikitext2-test.txt").read_text("utf-8").split()
    words = [word for word in words if word.isalpha()]
    texts = [words[i * WORDS : (i + 1) * WORDS] for i in range(TEXTS)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "plain.txt").write_text("\n".join(map(" ".join, texts)), encoding="utf-8")
        _write_times(folder / "times.csv", texts)
        ordered = ["--group-by", "item", "--order-by", "pos"]
        plain, long = [], []
        for _ in range(setup.rounds):
            plain.append(_score(setup, folder / "plain.txt", []))
            long.append(_score(setup, folder / "times.csv", ordered))
            progress(f"reading times  {long[-1][0]:.1f} s against {plain[-1][0]:.1f} s")
        differing = _differing(folder / "plain.out.csv", folder / "times.out.csv")
    (plain_times, plain_peaks), (times, peaks) = zip(*plain, strict=True), zip(*long, strict=True)
    header = ["Plain text", "Table", "Ratio", "More memory", "Rows whose values differ"]
    row = [
        f"{median(plain_times):.1f} s",
        f"{median(times):.1f} s",
        ratio(times, plain_times),
        f"{(median(peaks) - median(plain_peaks)) / 1e6:.0f} MB",
        f"{differing:,}",
    ]
    return {"reading_times": table(header, [row])}


def _write_times(path: Path, texts: list[list[str]]) -> None:
    chance = random.Random(0)
    order = list(range(PARTICIPANTS * TEXTS * WORDS))
    chance.shuffle(order)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["subject", "item", "pos", "word", "rt"])
        for number in order:
            subject, place = divmod(number, TEXTS * WORDS)
            item, pos = divmod(place, WORDS)
            rt = round(chance.lognormvariate(5.8, 0.3), 1)
            writer.writerow([f"s{subject}", item, pos, texts[item][pos], rt])


def _score(setup: Setup, path: Path, flags: list[str]) -> tuple[float, int]:
    """The whole command's seconds and peak bytes."""
    flags = [*flags, "--model", setup.model, "--threads", str(setup.threads)]
    flags += ["-o", str(path.with_suffix(".out.csv"))]
    start = time.perf_counter()
    _, peak = launch(["-m", "glassformer", "surprisal", str(path), *flags], prints=False)
    return time.perf_counter() - start, peak


def _differing(plain: Path, long: Path) -> int:
    def values(row: dict[str, str]) -> list[str]:
        return [row[name] for name in ("surprisal", "surprisal_corrected", "entropy")]

    with plain.open(encoding="utf-8") as file:
        expected = {(r["text_index"], r["word_index"]): values(r) for r in csv.DictReader(file)}
    with long.open(encoding="utf-8") as file:
        same = sum(values(r) == expected[r["item"], r["pos"]] for r in csv.DictReader(file))
    return PARTICIPANTS * TEXTS * WORDS - same
