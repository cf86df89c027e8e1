"""What the page may ask, and the answers. The server and a site's worker both come here."""

import base64
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from ..engine.prompts.reader import TRUNCATE_HINT
from ..support import checks
from ..support.errors import GlassformerError, InputError
from ..tour.arithmetic import WORKINGS
from ..tour.jsonable import jsonable
from . import replies
from .exercises.posing import answered, opening
from .models import ModelList
from .scheduler import Priority
from .view import ArithmeticRequest, ExerciseRequest, ModelRequest, Strict, View

REQUESTS: dict[str, type[Strict]] = {
    "model": ModelRequest,
    "view": View,
    "arithmetic": ArithmeticRequest,
    "examples": View,
    "folder": View,
    "course": Strict,
    "exercise": ExerciseRequest,
}

Response = tuple[int, bytes]  # an HTTP status, and JSON


def route(
    models: ModelList, name: str, body: str | bytes
) -> tuple[Priority, Callable[[], Response]]:
    """Checks a request, and gives the job that answers it. A mistake is an answer too."""
    try:
        request = REQUESTS[name].model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        place = first["loc"][-1] if first["loc"] else "body"
        message = f"The value of {place!a} cannot be used. {first['msg']}."
        return Priority.SHORT, lambda: _refusal(InputError(message))

    try:
        priority = _priority(models, name, request)
    except GlassformerError as error:
        return Priority.SHORT, partial(_refusal, error)

    def job() -> Response:
        try:
            return 200, to_json(_answer(models, name, request, priority))
        except GlassformerError as error:
            return _refusal(error)

    return priority, job


def _priority(models: ModelList, name: str, request: Strict) -> Priority:
    view = getattr(request, "view", request)
    if isinstance(view, View) and models.runs.is_behind(view):
        return Priority.TRAINING
    if isinstance(request, ExerciseRequest):
        return Priority.LENS
    if not isinstance(view, View):
        return Priority.SHORT
    return Priority.LONG if name == "examples" else replies.priority_of(view)


def _answer(models: ModelList, name: str, request: Strict, priority: Priority) -> Any:
    match request:
        case ModelRequest():
            return models.open(request.name).outline
        case View() if name == "examples":
            return models.of_view(request).own_examples.step()
        case View() if name == "folder":
            run = models.runs.named(request.run, request.text)
            step = run.kept_step(request.step)
            data = base64.b64encode(run.archive(step)).decode()
            return {"name": f"{run.recipe.task}-step-{step}.zip", "data": data}
        case View():
            return replies.answer(models, request, priority)
        case ArithmeticRequest(view=view):
            work = WORKINGS[checks.choice("kind", request.kind, WORKINGS)]
            working = work(*models.of_view(view).lessons[priority].open(view), request.index)
            return jsonable(working) | {"agrees": working.agrees}
        case ExerciseRequest():
            return answered(models, request, priority)
        case _:
            return opening(models)


def _refusal(error: GlassformerError) -> Response:
    return 400, to_json({"error": str(error).replace(TRUNCATE_HINT, "")})
