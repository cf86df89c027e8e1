"""Grades the files that students download, by computing each check again."""

import os
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from ...io.text_files import opened
from ...support.errors import GlassformerError, InputError
from ..course.files import variant_for
from ..course.schema import GRADE_COLUMNS
from ..models import ModelList
from ..view import Strict, View
from .posing import judged

VERSION = 1
MOST_CHARACTERS = 2_000_000


class Answer(Strict):
    answer: Annotated[str, Field(max_length=200)]
    view: View | None = None  # of a goal
    is_right: bool  # as the page judged it
    tries: int = 1


class Answers(Strict):
    format: Literal["glassformer answers"]
    version: Literal[1]
    course: str
    student: Annotated[str, Field(max_length=200)]
    answers: dict[str, Answer]


def columns(models: ModelList) -> list[str]:
    return [*GRADE_COLUMNS, *models.course.exercises]


def graded(models: ModelList, path: str | os.PathLike[str]) -> dict[str, Any]:
    """A row of the table, by column. An exercise has 1, 0, or nothing if it was not answered."""
    exercises = models.course.exercises
    row = {"file": os.fspath(path), "out_of": len(exercises)}
    try:
        given = _read(path, models.course.opening.title)
    except GlassformerError as error:
        return row | {"error": str(error)}
    unknown = given.answers.keys() - exercises
    errors = [f"The course has no exercise {name!r:.60}." for name in unknown]
    if not given.student:
        errors.append("The student gave no name.")
    marks: dict[str, int] = {}
    for name, variants in exercises.items():
        if name not in given.answers:
            continue
        answer = given.answers[name]
        exercise = variants[variant_for(given.student, name, len(variants))]
        try:
            verdict = judged(models, exercise, answer.answer, answer.view)
            # Where rounding could decide, the student gets what the page told her.
            marks[name] = int(answer.is_right if verdict.is_close else verdict.is_right)
        except GlassformerError as error:
            errors.append(f"{name}: {error}")
            marks[name] = 0
    row |= {"student": given.student, "score": sum(marks.values())}
    return row | marks | {"error": " ".join(errors) or None}


def _read(path: str | os.PathLike[str], title: str) -> Answers:
    with opened(path) as file:
        text = file.text(MOST_CHARACTERS)
    try:
        given = Answers.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        if place == "version" and isinstance(first["input"], int) and first["input"] > VERSION:
            raise InputError("It was saved by a later Glassformer. Upgrade to grade it.") from None
        raise InputError(
            f"It is damaged, or is no file of answers ({place}: {first['msg']})."
        ) from None
    if given.course != title:
        raise InputError(f"It answers another course, {given.course!r:.100}.")
    return given
