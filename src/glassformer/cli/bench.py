from dataclasses import asdict

import click

from .. import load
from ..engine import speed
from . import drawing, options
from .options import Keywords
from .terminal import note, write_json

_PAST_THE_LIMIT = (
    "The limit is for float32 arithmetic, and one reading of the weights for each token. Drafting "
    "reads them less often, and int8 multiplies integers, so both can pass it."
)


@click.command("bench")
@click.option(
    "--repeats", type=click.IntRange(1), default=3, show_default=True, help="The median is shown."
)
@options.loading
@options.as_json
def command(repeats: int, loading: Keywords, as_json: bool) -> None:
    """Measure tokens a second on this machine, beside what its memory and arithmetic allow."""
    model = load(**loading)
    hardware = speed.measure_hardware(model)
    rows = []
    for job in speed.standard_workloads(model):
        note(f"{job.name}...")
        rows.append((job.name, speed.tokens_per_second(job, repeats), job.limit(hardware)))

    if as_json:
        setup = {"model": model.name, "precision": model.precision, "threads": model.threads}
        jobs = [dict(zip(("name", "tokens_per_second", "limit"), row, strict=True)) for row in rows]
        write_json(setup | asdict(hardware) | {"jobs": jobs})
        return
    table = drawing.table("work", ">tokens/s", ">limit", ">share", "")
    for name, rate, limit in rows:
        share = rate / limit
        table.add_row(name, f"{rate:,.0f}", f"{limit:,.0f}", f"{share:.0%}", drawing.bar(share, 12))
    drawing.console().print(
        f"{model.name}, {model.precision}, {hardware.instruction_set}, threads: {model.threads}\n"
        f"Memory reads at {hardware.bytes_per_second / 1e9:.1f} GB/s, and arithmetic peaks at "
        f"{hardware.flops_per_second / 1e9:.0f} GFLOP/s.\n",
        table,
    )
    if any(rate > limit for _, rate, limit in rows):
        note(_PAST_THE_LIMIT)
