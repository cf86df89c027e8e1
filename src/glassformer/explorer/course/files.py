"""Reads a course's file, and says on which line any mistake is."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...io.text_files import opened
from ...support.errors import GlassformerError, InputError
from ..view import RUN, View
from .schema import GRADE_COLUMNS, Exercise, Opening, filled, placeholders

DEFAULT = Path(__file__).with_name("course.toml")
MOST_CHARACTERS = 500_000
MOST_VARIANTS = 50
_HEADER = re.compile(r"\s*\[\[\s*(exercises|examples)\s*\]\]")


class Course:
    """`exercises` has each one's variants, by its id."""

    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        try:
            entries = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{name} is not valid TOML: {error}.") from None
        listed = entries.pop("exercises", [])
        with self.about():
            self.opening = Opening.model_validate(entries)
            if not isinstance(listed, list) or not all(isinstance(own, dict) for own in listed):
                raise InputError("Each exercise begins with a line [[exercises]].")
        self.model = self.opening.model
        self.exercises: dict[str, list[Exercise]] = {}
        for number, entry in enumerate(listed):
            with self.about(number):
                variants = list(self._variants(number, entry))
                if variants[0].id in self.exercises:
                    raise InputError(f"An earlier exercise has the id {variants[0].id!r} too.")
                if variants[0].id in GRADE_COLUMNS:
                    raise InputError(f"The grades have a column {variants[0].id!r}. Change the id.")
            self.exercises[variants[0].id] = variants

    def view(self, exercise: Exercise, is_answered: bool = False) -> View:
        given = exercise.view | (exercise.then if is_answered else {})
        if given.get("page") == "learn" or "run" in given:
            given = {"prompt": "", "model": RUN} | given
        page = "stop" if "stop" in given else "map"
        given = {"prompt": self.opening.prompt, "page": page} | given
        twins = (own.twin for own in self.opening.examples if own.prompt == given["prompt"])
        if given["page"] == "compare":
            given = {"other": next(twins, None) or given["prompt"]} | given
        return View.model_validate(given)

    @contextmanager
    def about(self, number: int | None = None, key: str | None = None) -> Iterator[None]:
        """Makes an error name its line: that of the exercise of this number, or of a key in it."""
        section: tuple[str, Any] | None = None if number is None else ("exercises", number)
        try:
            yield
        except ValidationError as error:
            # A misspelt key is the cause of the one that is missing.
            first = min(error.errors(), key=lambda own: own["type"] != "extra_forbidden")
            path = [*filter(None, [key]), *first["loc"]]
            keys = [own for own in path if isinstance(own, str)]
            cause = _CAUSES.get(first["type"], first["msg"].removeprefix("Value error, "))
            if keys == ["id"] and first["type"] == "string_pattern_mismatch":
                cause = "it has up to 40 small letters, digits, dashes and underscores"
            message = f"{keys[-1]}: {cause}" if keys else cause
            if path[:1] == ["examples"] and len(path) > 1:
                section = ("examples", path[1])
            line = self._line(section, keys)
            raise CourseError(f"{self.name}, line {line}: {message}.") from None
        except CourseError:
            raise
        except GlassformerError as error:
            line = self._line(section, [key] if key else [])
            raise CourseError(f"{self.name}, line {line}: {error}") from None

    def _variants(self, number: int, entry: dict[str, Any]) -> Iterator[Exercise]:
        variants = entry.pop("variants", [{}])
        with self.about(number, "variants"):
            is_list = isinstance(variants, list) and all(isinstance(own, dict) for own in variants)
            if not is_list or not 0 < len(variants) <= MOST_VARIANTS:
                raise InputError(f"variants is a list of 1 to {MOST_VARIANTS} tables of values.")
        for names in variants:
            own = filled(entry, names)
            exercise = Exercise.model_validate(own | {"id": entry["id"]} if "id" in entry else own)
            for key, value in own.items():
                quoted = exercise.values if key in ("question", "hints", "explanation") else {}
                with self.about(number, key):
                    if unknown := placeholders(value) - quoted.keys():
                        raise InputError(f"{{{min(unknown)}}} is no value, and a variant lacks it.")
            for key, is_answered in (("view", False), ("then", True)):
                with self.about(number, key):
                    self.view(exercise, is_answered)
            yield exercise

    def _line(self, section: tuple[str, Any] | None, keys: Sequence[str]) -> int:
        """TOML's reader keeps no lines. This is the last of the keys that is found in the section."""
        lines = self.text.split("\n")
        for n, line in enumerate(lines):
            if keys and not section and line.strip() == f"[[{keys[0]}]]":  # a misspelt header
                return n + 1
        headers = [(match[1], n) for n, line in enumerate(lines) if (match := _HEADER.match(line))]
        own = [n for kind, n in headers if section and kind == section[0]]
        found = own[section[1]] if section and section[1] < len(own) else 0
        end = min((n for _, n in headers if n > found), default=len(lines))
        for key in keys:
            pattern = re.compile(rf"(^|[\s{{,.]){re.escape(key)}\s*[=\]]")
            found = next((n for n in range(found, end) if pattern.search(lines[n])), found)
        return found + 1


class CourseError(InputError):
    """Its message names a line."""


_CAUSES = {
    "extra_forbidden": "there is no such key",
    "missing": "this key is missing",
    "union_tag_invalid": 'its kind is "number", "find", "goal" or "predict", which may have choices',
}


def read_course(path: str | os.PathLike[str]) -> Course:
    with opened(path) as file:
        return Course(file.text(MOST_CHARACTERS), file.name)


@cache
def default_course() -> Course:
    return Course(DEFAULT.read_text("utf-8"), "The default course")


def variant_for(student: str, exercise: str, count: int) -> int:
    """As `variantFor` in the page. Case, spacing and how accents are encoded make no difference."""
    number, name = 0, " ".join(unicodedata.normalize("NFC", student).lower().split())
    for character in f"{name}/{exercise}":
        number = (31 * number + ord(character)) % 1_000_003
    return number % count
