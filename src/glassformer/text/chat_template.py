"""A checkpoint's chat template, which turns messages into a prompt. It runs in Jinja's sandbox."""

import datetime
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from ..support.errors import CheckpointError, GlassformerError, InputError
from ..support.foreign import is_list
from ..support.lazy import lazy
from .files import MOST_CHARACTERS
from .tokenizer import Tokenizer

if TYPE_CHECKING:
    from jinja2 import Template

Message = Mapping[str, str]

_BREAK = "\ufdd0"  # a Unicode noncharacter, put inside special tokens' names to escape them
_END = "\ufdd1"  # another noncharacter, which marks the end of a continued message


class ChatTemplate:
    def __init__(self, source: str, token_names: Mapping[str, str], tokenizer: Tokenizer) -> None:
        self._source, self._token_names, self._tokenizer = source, token_names, tokenizer

    def encode(
        self,
        messages: Iterable[Message],
        *,
        reply: bool = True,
        continued: bool = False,
        arguments: Mapping[str, Any],
    ) -> list[int]:
        """Only the template can write a special token. In a message, its name is plain text."""
        guarded = [m | {"content": self._escaped(m["content"])} for m in _checked(messages)]
        render = partial(self._render, arguments=arguments)
        text = _unfinished(render, guarded) if continued else render(guarded, reply)
        if _BREAK not in text:
            return self._tokenizer.encode(text, special=True)
        ids: list[int] = []
        tokenizer = self._tokenizer
        encode: Callable[[str], list[int]] = tokenizer.encode
        for number, part in enumerate(self._special_names.split(text)):
            if number % 2 == 0:
                ids += encode(part.replace(_BREAK, ""))
                continue
            ids += tokenizer.encode(part, special=True)
            # Some tokenizers put a space after a special token too, and some only at the start.
            after = tokenizer.encode(f"{part}a", special=True)[1:]
            adds_space = after == tokenizer.encode("a")
            encode = tokenizer.encode if adds_space else tokenizer._continuing.encode
        return ids

    @lazy
    def _special_names(self) -> re.Pattern[str]:
        names = sorted(self._tokenizer._special_names(), key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    @lazy
    def variables(self) -> set[str]:
        """The names that it reads, such as enable_thinking."""
        from jinja2 import meta

        return meta.find_undeclared_variables(self._template.environment.parse(self._jinja_source))

    def marks_turns_with(self, token: int) -> bool:
        """Whether that token stands before each message, and not only at the start."""
        roles = ("user", "assistant")
        with suppress(GlassformerError):
            ids = self.encode([{"role": role, "content": "a"} for role in roles], arguments={})
            return ids.count(token) > 2 and ids[0] == token
        return False

    @property
    def _jinja_source(self) -> str:
        """A generation block only marks text for training, and `with` leaves text as it is too."""
        return re.sub(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", self._source)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source, self._token_names, self._tokenizer)

    def _escaped(self, content: str) -> str:
        content = content.replace(_BREAK, "")
        return self._special_names.sub(lambda name: _BREAK.join(name[0]), content)

    def _render(
        self, messages: Sequence[Message], reply: bool, arguments: Mapping[str, Any]
    ) -> str:
        parts, size = [], 0
        given = {"messages": messages, "add_generation_prompt": reply}
        try:
            for part in self._template.generate({**self._token_names, **arguments, **given}):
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
        return jinja.from_string(self._jinja_source, helpers | {"tools": None, "documents": None})


def _unfinished(
    render: Callable[[Sequence[Message], bool], str], messages: Sequence[Message]
) -> str:
    """Up to the end of the last message's text, so that the model goes on with that."""
    *earlier, last = messages
    marked = {**last, "content": f"{last['content']}{_END} "}
    text, found, rest = render([*earlier, marked], False).rpartition(_END)
    if not found:
        raise InputError("The chat template leaves out the last message, so it cannot go on.")
    return text if rest.startswith(" ") else text.rstrip()  # as the template trims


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
