"""A course as the page sees it, and the test of all its exercises before anyone does."""

from typing import Any

import numpy as np

from ...support.errors import InputError
from ..course.schema import (
    SHARES,
    Exercise,
    FindCheck,
    GoalCheck,
    NumberCheck,
    PredictCheck,
    filled,
)
from ..models import ModelList
from ..scheduler import Priority
from ..view import ExerciseRequest, View
from .checks import Marker, Verdict, attempted, told

_QUICK_TO_SCORE = ("previous_token", "induction", "duplicate_token", "attends")


def opening(models: ModelList) -> dict[str, Any]:
    """There are exercises only if the explorer has the course's model."""
    course = models.course
    exercises = course.exercises.values() if models.course_model else []
    listed = [{"id": own[0].id, "title": own[0].title, "variants": len(own)} for own in exercises]
    return course.opening.model_dump() | {"exercises": listed}


def answered(models: ModelList, request: ExerciseRequest, priority: Priority) -> dict[str, Any]:
    variants = models.course.exercises.get(request.id) if models.course_model else None
    if not variants:
        raise InputError(f"This course has no exercise {request.id!r:.60}.")
    exercise = variants[request.variant % len(variants)]
    if request.answer is None:
        return posed(models, exercise, priority)
    return judged(models, exercise, request.answer, request.view, priority)._asdict()


def posed(
    models: ModelList, exercise: Exercise, priority: Priority = Priority.LENS
) -> dict[str, Any]:
    start, end = (view_of(models, exercise, is_answered) for is_answered in (False, True))
    marker = Marker(models, end, priority) if exercise.values else None
    values = {name: told(marker.value(own), own) for name, own in exercise.values.items() if marker}
    texts = exercise.model_dump(include={"id", "title", "question", "hints", "explanation"})
    check = exercise.check
    return dict(filled(texts, values)) | {
        "kind": check.kind,
        "choices": check.choices if isinstance(check, PredictCheck) else [],
        "view": start.model_dump(include=start.model_fields_set),
        "after": end.model_dump(include=set(exercise.then)),
    }


def judged(
    models: ModelList,
    exercise: Exercise,
    answer: str,
    reached: View | None,
    priority: Priority = Priority.LENS,
) -> Verdict:
    """A goal's answer is the view that the student has `reached`."""
    check, start = exercise.check, view_of(models, exercise, is_answered=True)
    view = attempted(check, start, reached or start) if isinstance(check, GoalCheck) else start
    if isinstance(view, str):
        return Verdict(False, view)
    return Marker(models, view, priority).judge(check, answer)


def view_of(models: ModelList, exercise: Exercise, is_answered: bool = False) -> View:
    view = models.course.view(exercise, is_answered)
    return view if view.runs else view.model_copy(update={"model": models.course_model})


def try_out(models: ModelList) -> None:
    """Runs every variant's view and check, so that a mistake is found before a student finds it."""
    course = models.course
    with course.about(key="model"):
        if course.exercises and not models.course_model:
            raise InputError(f"Its exercises are about {course.model}. Give that as --model.")
    with course.about(key="prompt"):
        Marker(models, View.model_validate({"prompt": course.opening.prompt}))
    for number, variants in enumerate(course.exercises.values()):
        for exercise in variants:
            with course.about(number, "view"):
                Marker(models, view_of(models, exercise))
            with course.about(number, "values"):
                posed(models, exercise)
            with course.about(number, "check"):
                _try_check(models, exercise)


def _refuse_odd_spaces(exercise: Exercise, prompt: str, marker: Marker) -> None:
    """Either slip would check answers against a number that the teacher never meant."""
    remedy = "If you mean that, set odd_spaces = true."
    if prompt.endswith(" "):
        raise InputError(f"The prompt ends in a space, which belongs to the next word. {remedy}")
    for own in (exercise.check, *exercise.values.values()):
        for text in filter(None, (getattr(own, name, None) for name in ("token", "rival"))):
            if marker.lacks_space(text):
                raise InputError(f"{text!r} lacks the leading space of {' ' + text!r}. {remedy}")


def _try_check(models: ModelList, exercise: Exercise) -> None:
    view = view_of(models, exercise, is_answered=True)
    marker = Marker(models, view)
    if not exercise.odd_spaces:
        _refuse_odd_spaces(exercise, view.prompt, marker)
    check, verdict = exercise.check, judged(models, exercise, "0.0", None)
    if isinstance(check, GoalCheck) and verdict.is_right:
        raise InputError(f"The goal is met before the student does anything. {verdict.message}")
    if isinstance(check, NumberCheck) and check.of in SHARES and verdict.is_right:
        value = marker.value(check)
        if value > 0:
            raise InputError(
                f"The answer is {value:.2g}, so 0 is within the tolerance. Narrow that"
                + ("." if check.percent else ", or set percent = true.")
            )
    if isinstance(check, FindCheck) and check.of in _QUICK_TO_SCORE:
        config = models.of_view(view).model.config
        heads = np.ndindex(config.n_layers, config.n_heads)
        best = max(marker.head_score(check, *head)[0] for head in heads)
        if best < check.at_least:
            raise InputError(f"No head reaches {check.at_least}. The best has {best:.2f}.")
