"""A checkpoint's chat template, which turns messages into a prompt. It runs in Jinja's sandbox."""

import datetime
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ..core.errors import CheckpointError, InputError
from ..core.foreign import is_list
from ..core.lazy import lazy
from .files import MOST_CHARACTERS
from .tokenizer import Tokenizer

if TYPE_CHECKING:
    from jinja2 import Template

Message = Mapping[str, str]

_BREAK = "\ufdd0"  # not a character, and so in no honest text
_END = "\ufdd1"  # another such


class ChatTemplate:
    def __init__(self, source: str, token_names: Mapping[str, str], tokenizer: Tokenizer) -> None:
        self._source, self._token_names, self._tokenizer = source, token_names, tokenizer

    def encode(
        self, messages: Iterable[Message], *, reply: bool = True, continued: bool = False
    ) -> list[int]:
        """Only the template can write a special token. In a message, its name is plain text."""
        guarded = [m | {"content": self._broken(m["content"])} for m in _checked(messages)]
        text = self._unfinished(guarded) if continued else self._render(guarded, reply)
        if _BREAK not in text:
            return self._tokenizer.encode(text, special=True)
        ids: list[int] = []
        for number, part in enumerate(self._special_names.split(text)):
            ids += self._tokenizer.encode(part.replace(_BREAK, ""), special=number % 2 == 1)
        return ids

    @lazy
    def _special_names(self) -> re.Pattern[str]:
        names = sorted(self._tokenizer._special_names(), key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    def _unfinished(self, messages: Sequence[Message]) -> str:
        """Up to the end of the last message's text, so that the model goes on with that."""
        *earlier, last = messages
        marked = {**last, "content": f"{last['content']}{_END} "}
        text, found, rest = self._render([*earlier, marked], reply=False).rpartition(_END)
        if not found:
            raise InputError("The chat template leaves out the last message, so it cannot go on.")
        return text if rest.startswith(" ") else text.rstrip()  # as the template trims

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source, self._token_names, self._tokenizer)

    def _broken(self, content: str) -> str:
        content = content.replace(_BREAK, "")
        return self._special_names.sub(lambda name: _BREAK.join(name[0]), content)

    def _render(self, messages: Sequence[Message], reply: bool) -> str:
        parts, size = [], 0
        try:
            for part in self._template.generate(
                messages=messages, add_generation_prompt=reply, **self._token_names
            ):
                parts.append(part)
                size += len(part)
                if size > MOST_CHARACTERS:
                    raise InputError(
                        f"The chat is longer than the limit of {MOST_CHARACTERS:,} characters."
                    )
        except InputError:
            raise
        except Exception as error:  # a template can raise anything
            raise CheckpointError(f"The model's chat template failed: {error}") from None
        return "".join(parts)

    @lazy
    def _template(self) -> "Template":
        """With the settings and helpers that templates are written against."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False} | options
        )
        helpers: dict[str, Any] = {
            "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.datetime.now().strftime(form),
        }
        # A generation block only marks text for training, and `with` leaves text as it is too.
        source = re.sub(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})", r"\1with\2", self._source)
        return jinja.from_string(source, helpers | {"tools": None, "documents": None})


def _refuse(reason: str) -> NoReturn:
    raise InputError(f"The model's chat template refuses these messages: {reason}")


def _checked(messages: Iterable[Message]) -> list[dict[str, str]]:
    listed = list(messages) if is_list(messages) else []
    if not listed or not all(
        isinstance(message, Mapping)
        and isinstance(message.get("content"), str)
        and re.fullmatch(r"\w+", str(message.get("role", "")))
        for message in listed
    ):
        raise InputError('Messages are a list such as [{"role": "user", "content": "Hello"}].')
    return [dict(message) for message in listed]
