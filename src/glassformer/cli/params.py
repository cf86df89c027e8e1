from dataclasses import fields

import click

from .. import Config, Parameters, parameters
from ..backends import PRECISIONS
from ..core.capabilities import supports
from ..display.text import quantity, sanitized
from ..engine.parameters import PARTS, SIZES
from . import drawing, options
from .options import Keywords, option
from .terminal import write_json

shape = options.group(
    "shape",
    option("--n-layers", type=int, help="Blocks."),
    option("--d-model", type=int, help="Numbers in each token's vector."),
    option("--n-heads", type=int, help="Attention heads in each block."),
    option("--d-mlp", type=int, help="Neurons in each block."),
    option("--vocab-size", type=int, help="Tokens in the vocabulary."),
    option("--context", type=int, help="Positions."),
)


@click.command("params", epilog=f"Named sizes: {', '.join(SIZES)}.")
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Compare all the named sizes.")
@shape
@options.as_json
def command(models: tuple[str, ...], every: bool, shape: Keywords, as_json: bool) -> None:
    """Count the parameters of a checkpoint or a named size, or of a shape changed by flags."""
    names = [*models, *(SIZES if every else ())] or ["gpt2"]
    counts = [parameters(name, **shape) for name in names]
    if as_json:
        for count in counts:
            write_json(_described(count))
    elif len(counts) > 1:
        _compare(counts)
    else:
        _show(counts[0])


def _described(count: Parameters) -> Keywords:
    names = ("name", "total", *PARTS, "shares", "flops_per_token", "flops_per_context_token")
    return {name: getattr(count, name) for name in (*names, "cache_bytes_per_token")} | {
        "memory": {precision: count.memory(precision) for precision in PRECISIONS},
        "config": {field.name: getattr(count.config, field.name) for field in fields(Config)},
    }


def _compare(counts: list[Parameters]) -> None:
    table = drawing.table(
        "model", ">layers", ">width", ">parameters", ">embeddings", ">feed-fwd", ">attention"
    )
    for count in counts:
        sizes = (f"{n:,}" for n in (count.config.n_layers, count.config.d_model, count.total))
        shares = (f"{count.shares[part]:.1%}" for part in drawing.SHOWN_PARTS)
        table.add_row(sanitized(count.name), *sizes, *shares)
    drawing.console().print(table)


def _show(count: Parameters) -> None:
    config, table = count.config, drawing.table("part", ">parameters", ">share", "")
    for part, share in count.shares.items():
        label = part.replace("_", "-")
        table.add_row(label, f"{getattr(count, part):,}", f"{share:.1%}", drawing.bar(share, 40))
    table.add_row("total", f"{count.total:,}", style="bold")
    memory = ", ".join(f"{quantity(count.memory(p), 'B')} in {p}" for p in PRECISIONS)
    encoder = getattr(config, "n_encoder_layers", 0)
    layers = f"{encoder} encoder and {config.n_layers} decoder" if encoder else config.n_layers
    cache, other = f"{quantity(count.cache_bytes_per_token, 'B')} a token", "earlier"
    if not supports(config, "generate"):
        cache, other = "none, as it reads a text whole", "other"
    drawing.console().print(
        f"{sanitized(count.name)}: {layers} layers, width {config.d_model:,}, "
        f"{config.n_heads} heads, {config.vocab_size:,} tokens, context {config.context:,}\n",
        table,
        f"\nWeights:   {memory}\n"
        f"KV cache:  {cache}\n"
        f"Per token: {quantity(count.flops_per_token, 'FLOP')}, plus "
        f"{quantity(count.flops_per_context_token, 'FLOP')} for each {other} token",
    )
