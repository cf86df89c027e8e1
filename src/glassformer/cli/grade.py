import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from .. import load
from ..io.writing import protecting, refuse_to_replace
from ..support.errors import InputError
from ..support.progress import progress_bar
from ..tables.layout import Layout
from ..tables.table import Row, Style
from ..tables.writing import TableWriter
from . import options
from .terminal import note


@click.command("grade")
@click.argument("course")
@options.files
@click.option("--output", "-o", metavar="FILE", help="A .csv, .tsv or .xlsx.  [default: print it]")
def command(course: str, files: Sequence[str], output: str | None) -> None:
    """Grade students' files of answers to COURSE, which is its .toml file or the word "default"."""
    from ..explorer.course.files import default_course, read_course
    from ..explorer.exercises.grading import columns, graded
    from ..explorer.exercises.posing import try_out
    from ..explorer.models import ModelList, ModelSource

    read = default_course() if course == "default" else read_course(course)
    writer = TableWriter.checked(output or sys.stdout, {}, "csv", Style())
    for name in filter(os.path.isfile, (course, *files)):
        with protecting(Path(name)):
            refuse_to_replace(*filter(None, [writer.path]))
    source = ModelSource(read.model, read.model, None, lambda: load(read.model))
    models = ModelList([source], course=read)
    models.open()  # so that a fault in the model or the course is no student's error
    if read is not default_course():
        try_out(models)
    rows = []
    with progress_bar("Grading", len(files), "file", None) as bar:
        for name in files:
            rows.append(graded(models, name))
            bar.update()
    header = columns(models)
    cells = ((Row(0, []), [row.get(name) for name in header]) for row in rows)
    writer.write(Layout.of([], header), cells, is_typed=True)
    failed = sum(row["error"] is not None for row in rows)
    if failed == len(rows):
        raise InputError("Every file has an error. See that column.")
    if failed:
        note(f"{failed:,} of {len(rows):,} files have an error. See that column.")
