import click

from .. import lens, load, load_sae
from ..display.text import sanitized
from . import options, scoring
from .inputs import input_files
from .options import Keywords, flag, option
from .terminal import write

method = options.group(
    "method",
    option("--window", type=int, help="Tokens read at once.  [default: 128]"),
    flag("--bos/--no-bos", "Begin each with the start token.  [default: bos]"),
    options.special,
    flag("--exact-csv", "Keep the apostrophe before cells that a spreadsheet would run."),
    options.edit,
    options.progress,
)


@click.command("harvest")
@click.argument("files", metavar="CORPUS...", nargs=-1, callback=input_files, required=True)
@click.option(
    "--tap", metavar="NAME", help="Such as blocks.3.mlp.post.  [default: an SAE's features]"
)
@click.option("--output", "-o", metavar="FILE", required=True, help="A .safetensors file to write.")
@click.option("--top", "-k", type=int, help="Passages to keep for each unit.  [default: 10]")
@click.option("--all", "keeps_all", is_flag=True, help="Keep every activation instead.")
@click.option("--sae", metavar="FOLDER|NAME", help="Attach this sparse autoencoder.")
@click.option("--sae-scaling-factor", type=float, help="Its norm_scaling_factor, if it needs one.")
@click.option(
    "--sae-check/--no-sae-check", default=True, help="Refuse one that fits English poorly."
)
@scoring.reading
@method
@options.loading
def command(
    files: tuple[str, ...],
    tap: str | None,
    output: str,
    top: int | None,
    keeps_all: bool,
    sae: str | None,
    sae_scaling_factor: float | None,
    sae_check: bool,
    reading: Keywords,
    method: Keywords,
    loading: Keywords,
) -> None:
    """Keep each neuron's or feature's strongest passages in a corpus, or all its activations."""
    if keeps_all and top is not None:
        raise click.UsageError("Give --top or --all, not both.")
    if tap is None and sae is None:
        raise click.UsageError("Name a tap, as with --tap blocks.3.mlp.post.")
    if sae_scaling_factor is not None and sae is None:
        raise click.UsageError("--sae-scaling-factor goes with --sae.")
    model = load(**loading)
    if sae is not None:
        autoencoder = load_sae(sae, norm_scaling_factor=sae_scaling_factor)
        model = model.with_sae(autoencoder, check_fit=sae_check)
    count = 10 if top is None else top
    name = next(iter(model.saes)) if tap is None else tap
    result = lens.harvest(
        model, files, name, output, None if keeps_all else count, **reading, **method
    )
    write(sanitized(f"{output} has {result!r}. gf.lens.load_harvest reads it.\n"))
