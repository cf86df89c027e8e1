"""The answers that a site's visitor gets while the model is on its way."""

import json
from pathlib import Path
from typing import Any

from ...support.errors import InputError
from ...tour import STOPS
from ..course.files import default_course
from ..exercises.posing import try_out, view_of
from ..models import ModelList
from ..routes import route


def write_prepared(models: ModelList, folder: Path) -> list[dict[str, Any]]:
    """Lists each request with its file. A request's other fields are to have their defaults."""
    course, first = models.course, models.names[0]
    if course is not default_course():
        try_out(models)
    tour = {"model": first, "prompt": course.opening.prompt}
    requests: dict[str, tuple[str, dict[str, Any]]] = {
        "course": ("course", {}),
        "model": ("model", {"name": first}),
        "map": ("view", tour | {"page": "map"}),
        **{str(n): ("view", tour | {"stop": n}) for n in range(1, len(STOPS) + 1)},
    }
    for number, variants in enumerate(course.exercises.values() if models.course_model else []):
        for variant, exercise in enumerate(variants):
            name = f"{number}-{variant}"
            requests[f"exercise-{name}"] = "exercise", {"id": exercise.id, "variant": variant}
            view = view_of(models, exercise)
            request = ("view", view.model_dump(include=view.model_fields_set))
            if not view.runs and request not in requests.values():
                requests[f"view-{name}"] = request
    listed = []
    for name, (kind, body) in requests.items():
        status, answer = route(models, kind, json.dumps(body))[1]()
        if status != 200:
            raise InputError(json.loads(answer)["error"])
        (folder / f"{name}.json").write_bytes(answer)
        listed.append({"route": kind, "body": body, "url": f"{folder.name}/{name}.json"})
    return listed
