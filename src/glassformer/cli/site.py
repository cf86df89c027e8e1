from pathlib import Path

import click

from .. import load
from . import options
from .terminal import note, write


@click.command("site")
@click.option(
    "--output",
    "-o",
    required=True,
    metavar="FOLDER",
    help="A new folder, or an earlier site to update.",
)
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
@click.option(
    "--precision",
    type=click.Choice(["int16", "int8"]),
    default="int16",
    show_default=True,
    help="int16 gives Python's numbers. int8 nearly halves the download, and is approximate.",
)
@options.course
def command(output: str, models: tuple[str, ...], precision: str, course: str | None) -> None:
    """Write the explorer as static files, which run in a browser with nothing installed."""
    from ..explorer.course.files import default_course, read_course
    from ..explorer.site.build import write_site

    read = default_course() if course is None else read_course(course)
    loaded = (load(model=name) for name in dict.fromkeys(models))
    write_site(loaded, output, read, note, has_low_bytes=precision == "int16")
    files = [path for path in Path(output).expanduser().rglob("*") if path.is_file()]
    size = sum(path.stat().st_size for path in files)
    write(f"Wrote {output}: {size / 1e6:.0f} MB. Put it on any web host.\n")
    note(f"To try it here: python -m http.server --directory {output}")
