"""What the page may ask, and the answers. The server and a site's worker both come here."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from ..engine.prompts.reader import TRUNCATE_HINT
from ..support import checks
from ..support.errors import GlassformerError, InputError
from ..tour.arithmetic import WORKINGS
from ..tour.jsonable import jsonable
from . import replies
from .models import ModelList
from .scheduler import Priority
from .view import ArithmeticRequest, ModelRequest, Strict, View

REQUESTS: dict[str, type[Strict]] = {
    "model": ModelRequest,
    "view": View,
    "arithmetic": ArithmeticRequest,
    "examples": View,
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

    def job() -> Response:
        try:
            return 200, to_json(_answer(models, name, request))
        except GlassformerError as error:
            return _refusal(error)

    view = request.view if isinstance(request, ArithmeticRequest) else request
    if not isinstance(view, View):
        return Priority.SHORT, job
    return Priority.LONG if name == "examples" else replies.priority(view), job


def _answer(models: ModelList, name: str, request: Strict) -> Any:
    match request:
        case ModelRequest():
            return models.open(request.name).outline
        case View() if name == "examples":
            return models.open(request.model).own_examples.step()
        case View():
            return replies.answer(models.open(request.model), request)
        case ArithmeticRequest(view=view):
            work = WORKINGS[checks.choice("kind", request.kind, WORKINGS)]
            lessons = models.open(view.model).lessons[replies.priority(view)]
            working = work(*lessons.open(view), request.index)
            return jsonable(working) | {"agrees": working.agrees}


def _refusal(error: GlassformerError) -> Response:
    return 400, to_json({"error": str(error).replace(TRUNCATE_HINT, "")})
