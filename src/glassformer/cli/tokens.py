import re

import click
from rich.cells import cell_len

from .. import InputError, Token, Tokenizer, load_tokenizer
from ..display.text import visible
from . import options
from .inputs import read_source
from .options import Keywords
from .terminal import write, write_json


@click.command("tokens")
@options.source
@click.option(
    "--tokenizer",
    "--model",
    "-m",
    "names",
    multiple=True,
    metavar="NAME",
    help="A model, a tokenizer.json file, or cl100k_base (GPT-3.5's). Repeat it to compare "
    "vocabularies.  [default: gpt2]",
)
@click.option("--decode", is_flag=True, help='Turn ids back into text: --decode "6090 324 1547".')
@click.option(
    "--special/--no-special", default=True, help="Read <|endoftext|> as that token, or as text."
)
@click.option("--target", is_flag=True, help="For a Marian model: the target language's pieces.")
@options.as_json
def command(
    source: Keywords,
    names: tuple[str, ...],
    decode: bool,
    special: bool,
    target: bool,
    as_json: bool,
) -> None:
    """Split TEXT into tokens, and show their ids and bytes. No weights are loaded."""
    text = read_source(**source)
    for index, name in enumerate(names or ["gpt2"]):
        tokenizer = load_tokenizer(name, source=not target)
        if decode:
            ids = _parse_ids(text)
            if as_json:
                write_json({"tokenizer": name, "ids": ids, "text": tokenizer.decode(ids)})
            else:
                write(tokenizer.decode(ids) + "\n")
        elif as_json:
            write_json(_described(name, tokenizer, tokenizer.tokens(text, special=special)))
        else:
            listing = _listing(name, tokenizer, tokenizer.encode(text, special=special))
            write(f"\n{listing}" if index else listing)


def _parse_ids(text: str) -> list[int]:
    words = re.findall(r"[^\s,\[\]]+", text)
    for word in words:
        if not re.fullmatch("-?[0-9]{1,18}", word):
            raise InputError(
                f"{word!r:.40} is not an id. Give numbers, with spaces or commas between."
            )
    return [int(word) for word in words]


def _described(name: str, tokenizer: Tokenizer, tokens: list[Token]) -> Keywords:
    return {
        "tokenizer": name,
        "vocab_size": tokenizer.vocab_size,
        "ids": [token.id for token in tokens],
        "tokens": [
            {"id": t.id, "text": t.text, "bytes": list(t.bytes), "start": t.start, "end": t.end}
            for t in tokens
        ],
    }


def _listing(name: str, tokenizer: Tokenizer, ids: list[int]) -> str:
    """Laid out by hand, and once for each distinct token, as a rich table takes minutes over a book."""
    rows = {"id": ("token", "bytes")}
    for token in set(ids):
        text, data = tokenizer.token_text(token), tokenizer.token_bytes(token)
        rows[str(token)] = visible(text), data.hex(" ")
    width = min(24, max(cell_len(piece) for piece, _ in rows.values()))
    lines = {
        i: f"{i:>6}  {piece}{' ' * (width - cell_len(piece))}  {data}"
        for i, (piece, data) in rows.items()
    }
    count, numbers = f"{len(ids):,} token{'' if len(ids) == 1 else 's'}", list(map(str, ids))
    heading = f"{name}: {count}, from a vocabulary of {tokenizer.vocab_size:,}"
    return "\n".join([heading, " ".join(numbers), "", *(lines[i] for i in ["id", *numbers]), ""])
