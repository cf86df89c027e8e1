import os
from dataclasses import asdict

import click

from .. import TrainingReport, train
from ..backends import BACKENDS
from ..core.config import INGREDIENTS
from ..training.recipe import TOKENIZERS
from ..training.tasks import TASKS
from . import options
from .inputs import input_files
from .options import Keywords, flag, option
from .terminal import note, write, write_json

model = options.group(
    "model",
    option(
        "--task",
        type=click.Choice(list(TASKS)),
        help="Learn this, with its own settings and no file.",
    ),
    option("--from", "start_from", metavar="MODEL", help="Fine-tune this model."),
    option("--revision", help="A branch, tag or commit of that model."),
    option(
        "--tokenizer",
        type=click.Choice(TOKENIZERS),
        help="bpe is learned from the text.  [default: chars]",
    ),
    option("--vocab-size", type=int, help="Of the bpe.  [default: 1024]"),
    option("--layers", "n_layers", type=int, help="[default: 4]"),
    option("--heads", "n_heads", type=int, help="[default: 4]"),
    option("--width", "d_model", type=int, help="[default: 128]"),
    option("--d-mlp", type=int, help="[default: 4 times the width]"),
    option("--without", metavar="NAMES", help=f"Leave out some of {', '.join(INGREDIENTS)}."),
    option(
        "--untied/--tied",
        default=None,
        help="Whether the unembedding is a table of its own.  [default: tied]",
    ),
    options.special,
    options.bos,
    option("--context", type=int, help="Tokens in a window.  [default: 64; fine-tuning: 256]"),
)

learning = options.group(
    "learning",
    option("--steps", type=int, help="[default: 1000]"),
    option(
        "--batch-size", type=int, help="Windows in a step, in all.  [default: 12; fine-tuning: 4]"
    ),
    option("--accumulate", type=int, help="Take each batch in this many parts, to save memory."),
    option(
        "--learning-rate",
        type=float,
        help="At its peak.  [default: 0.003, less if wider; fine-tuning: 0.00005]",
    ),
    option("--warmup", type=int, help="Steps.  [default: a tenth of them, up to 100]"),
    option("--decay-to", type=float, help="The rate's last share of its peak.  [default: 0.1]"),
    option("--weight-decay", type=float, help="[default: 0.1]"),
    option(
        "--clip", type=float, help="The gradient's greatest length; 0 is no limit.  [default: 1]"
    ),
    option("--init-deviation", type=float, help="Of a new model's matrices.  [default: 0.02]"),
    option("--dropout", type=float, help="[default: 0]"),
    option("--held-out", type=float, help="The share of the text, at its end.  [default: 0.1]"),
    option("--seed", type=int, help="[default: 0]"),
)

running = options.group(
    "running",
    option("--out", "-o", metavar="DIR", required=True, help="The folder for the model."),
    option(
        "--checkpoint-every",
        metavar="N",
        type=int,
        help="Test, sample and save.  [default: a fifth of the steps, up to 250]",
    ),
    option(
        "--keep-every", metavar="N", type=int, help="Keep snapshots in DIR/step-N, from step 0."
    ),
    flag("--resume", "Go on from the last checkpoint in DIR."),
    flag("--overwrite", "Replace a model that DIR holds."),
    option("--backend", type=click.Choice(BACKENDS), help="[default: native, or torch for a GPU]"),
    option("--device", help="cpu, cuda or mps.  [default: cuda, if there is one]"),
    option(
        "--precision", type=click.Choice(["f32", "bf16"]), help="Of the products.  [default: f32]"
    ),
    option("--threads", type=int, help="[default: one for each core]"),
    options.encoding,
)


@click.command("train")
@click.argument("files", metavar="[FILE]...", nargs=-1, callback=input_files)
@model
@learning
@running
@options.as_json
def command(
    files: tuple[str, ...], model: Keywords, learning: Keywords, running: Keywords, as_json: bool
) -> None:
    """Train a small GPT-2 on text files or a task, or fine-tune a model."""
    try:
        last = train(files, **model, **learning, **running, report=_show)
    except KeyboardInterrupt:
        note("\nStopped. The same command with --resume goes on from the last checkpoint.")
        raise
    if os.environ.get("RANK", "0") != "0":
        return
    if as_json:
        write_json({"out": running["out"], **asdict(last)})
    else:
        write(f"{_summary(last)}. The model is in {running['out']}.\n")


def _summary(report: TrainingReport) -> str:
    losses = {"loss": report.loss, "held-out loss": report.held_out_loss}
    known = (f"{name} {value:.4f}" for name, value in losses.items() if value is not None)
    accuracy = [] if report.accuracy is None else [f"accuracy {report.accuracy:.1%}"]
    return ", ".join([f"Step {report.step:,} of {report.steps:,}", *known, *accuracy])


def _show(report: TrainingReport) -> None:
    note("\n    ".join([_summary(report), *(report.sample or "").split("\n")]) + "\n")
