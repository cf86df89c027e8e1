"""What users' programs can depend on. `python -m tests.surface` records it, at a release."""

import dataclasses
import inspect
import json
import tempfile
import typing
from pathlib import Path

import click

import glassformer as gf
from glassformer import cli
from glassformer.explorer import app as explorer
from glassformer.explorer.routes import REQUESTS
from glassformer.lens.interventions.experiment import PatchOptions
from glassformer.server import app as server
from glassformer.server.worker import Limits, Worker

from . import tiny

# These lenses declare their options together, so the defaults are in no signature.
_SHARING = [
    f"glassformer.lens.{name}"
    for name in ("patch", "path_patch", "attribution_patch", "edges", "sweep")
]
_SHARED = PatchOptions.__optional_keys__

RECORDED = Path(__file__).parent / "recorded" / "surface.json"


def facts(scratch):
    """A line for each thing that is promised. A release may add lines, and may drop none."""
    folders = {name: tiny.write(scratch / name, model_type=name) for name in tiny.BASES}
    models = {name: gf.load(folder) for name, folder in folders.items()}
    yield from _library()
    yield from _commands()
    yield from _routes(models["gpt2"])
    for family, model in models.items():
        yield from _insides(family, model)


def _library():
    for module in (gf, gf.lens):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield path
            if inspect.isclass(value):
                yield from _members(path, value)
            elif callable(value):
                yield from _parameters(path, value)


def _members(path, kind):
    if dataclasses.is_dataclass(kind) or kind in (gf.Chat, gf.Trainable):
        yield from _parameters(path, kind)
    for name, member in inspect.getmembers(kind):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        if not name.startswith("_") and owner.__module__.startswith("glassformer"):
            yield f"{path}.{name}"
            if inspect.isfunction(member):
                yield from _parameters(f"{path}.{name}", member)


def _parameters(path, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        name, default = parameter.name, parameter.default
        if name.startswith("_"):
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            for options in typing.get_args(parameter.annotation):
                yield from (f"{path}({key}=)" for key in sorted(options.__optional_keys__))
            continue
        yield f"{path}({name}=)"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{path} takes {name} in place {place}"
        if default is not parameter.empty and not (path in _SHARING and name in _SHARED):
            yield f"{path}({name}={default!r})"


def _commands():
    for name in cli.COMMANDS:
        command = cli.glassformer.get_command(click.Context(cli.glassformer), name)
        for parameter in command.params:
            for spelling in (*parameter.opts, *parameter.secondary_opts):
                yield f"glassformer {name} {spelling}"
                for choice in getattr(parameter.type, "choices", ()):
                    yield f"glassformer {name} {spelling} {choice}"


def _routes(model):
    worker = Worker(model, Limits(1, 1, 10**6))
    worker.stop(0)
    apps = {
        "server": server.create_app(model, worker, api_key=None, local_only=True),
        "explorer": explorer.create_app(model),
    }
    for name, app in apps.items():
        description = app.openapi()
        for path, methods in description["paths"].items():
            yield from (f"{name} {method} {path}" for method in methods)
        schemas = description["components"]["schemas"]
        for path, methods in description["paths"].items():
            body = methods.get("post", {}).get("requestBody", {})
            yield from (f"{name} post {path} {field}" for field in _fields(body, schemas))
    for name, request in REQUESTS.items():  # the explorer checks its bodies without FastAPI
        schema = request.model_json_schema()
        fields = _fields(schema, schema.pop("$defs", {}))
        yield from (f"explorer post /api/{name} {field}" for field in fields)


def _fields(schema, schemas):
    """Every field of a request's body, as a path. The names of its classes are no promise."""
    if isinstance(schema, list):
        schema = dict(enumerate(schema))
    if not isinstance(schema, dict):
        return
    for key, value in schema.items():
        if key == "$ref":
            yield from _fields(schemas[value.rpartition("/")[2]], schemas)
        elif key == "properties":
            for field, inner in value.items():
                yield field
                yield from (f"{field}.{name}" for name in _fields(inner, schemas))
        else:
            yield from _fields(value, schemas)


def _insides(family, model):
    for field in dataclasses.fields(model.config):
        yield f"{family} config.{field.name}"
    for tap in model.taps.values():
        if tap.layer in (None, 0):
            yield f"{family} tap {tap.name} [{', '.join(tap.axes)}] of {tap.shape(model.config, 5)}"
    for name, weight in model.weights.items():
        if not name.startswith(("blocks.1", "blocks.2")):
            yield f"{family} weight {name} of {weight.shape}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        lines = sorted(set(facts(Path(folder))))
    RECORDED.write_text(json.dumps(lines, indent=0) + "\n", encoding="ascii")
