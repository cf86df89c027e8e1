from pathlib import Path

import click

from .. import load
from .terminal import note, write


@click.command("site")
@click.option("--output", "-o", required=True, metavar="FOLDER", help="A new folder to write.")
@click.option(
    "--model",
    "-m",
    "models",
    multiple=True,
    default=["gpt2"],
    show_default=True,
    metavar="NAME",
    help="A hub name or a folder. Repeatable. google-t5/t5-small adds the Translate page.",
)
def command(output: str, models: tuple[str, ...]) -> None:
    """Write the explorer as static files, which run in a browser with nothing installed."""
    from ..explorer.site.build import write_site

    write_site((load(model=name) for name in dict.fromkeys(models)), output, note)
    files = [path for path in Path(output).expanduser().rglob("*") if path.is_file()]
    size = sum(path.stat().st_size for path in files)
    write(f"Wrote {output}: {size / 1e6:.0f} MB. Put it on any web host.\n")
    note(f"To try it here: python -m http.server --directory {output}")
