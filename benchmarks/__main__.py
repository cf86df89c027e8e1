"""python -m benchmarks [SECTION...] --data FOLDER"""

import os
from importlib import import_module
from pathlib import Path

import click

import glassformer as gf
from glassformer.support.machine import usable_cores

from .report import DOCS, Setup, update_docs

SECTIONS = (
    "startup",
    "peers",
    "decoding",
    "limits",
    "translation",
    "patching",
    "gradients",
    "harvest",
    "explorer",
    "classroom",
    "site",
    "features",
    "scoring",
    "inside",
    "reading_times",
    "fidelity",
    "serving",
    "training",
)


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--data", type=Path, required=True, help="The folder that CONTRIBUTING.md describes.")
@click.option("--threads", default=usable_cores())
@click.option("--rounds", default=5)
@click.option(
    "--llama-bench", type=Path, help="ik_llama.cpp's llama-bench, to race too, on SmolLM2."
)
@click.option("--update", is_flag=True, help="Write the results into the docs.")
def main(
    sections: tuple[str, ...],
    data: Path,
    threads: int,
    rounds: int,
    llama_bench: Path | None,
    update: bool,
) -> None:
    """Run the sections, or all of them, on GPT-2 small. Run nothing else meanwhile."""
    os.environ.pop("OMP_WAIT_POLICY", None)  # "passive" makes llama.cpp three times slower
    ids = gf.load_tokenizer("gpt2").encode(
        (data / "wikitext2-test.txt").read_text("utf-8")[:40_000]
    )
    setup = Setup(
        "gpt2", threads, rounds, data, ids, DOCS / "images" if update else Path(), llama_bench
    )
    for section in sections or SECTIONS:
        tables = import_module(f"benchmarks.{section}").run(setup)
        for name, content in tables.items():
            print(content, end="\n\n", flush=True)
            if update:
                update_docs(name, content)


if __name__ == "__main__":
    main()
