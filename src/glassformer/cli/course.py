from pathlib import Path

import click

from ..io.writing import text_output
from ..support.errors import InputError
from .terminal import note, write


@click.command("course")
@click.option("--output", "-o", metavar="FILE", help="A new .toml file.  [default: print it]")
def command(output: str | None) -> None:
    """Write out the explorer's course, for you to edit and give to --course."""
    from ..explorer.course.files import DEFAULT

    if output is None:
        write(DEFAULT.read_text("utf-8"))
        return
    if Path(output).expanduser().exists():
        raise InputError(f"{output} exists, and may hold your own exercises. Choose another name.")
    with text_output(Path(output).expanduser()) as stream:
        stream.write(DEFAULT.read_text("utf-8"))
    note(f"Wrote {output}. To try it: glassformer explore --course {output}")
