"""A checkpoint's chat template, which turns messages into a prompt. It runs in Jinja's sandbox."""

import datetime
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

from ..io.text_files import MOST_CHARACTERS
from ..support.errors import CheckpointError, GlassformerError, InputError
from ..support.foreign import is_list
from ..support.lazy import lazy
from .tokenizer import Tokenizer

if TYPE_CHECKING:
    from jinja2 import Template

Message = Mapping[str, str]

_BREAK = "\ufdd0"  # a Unicode noncharacter, put inside special tokens' names to escape them
_CUT = "\ufdd2"  # another, which splits an added token that is found even in plain text
_END = "\ufdd1"  # another noncharacter, which marks the end of a continued message


class ChatTemplate:
    def __init__(self, source: str, token_names: Mapping[str, str], tokenizer: Tokenizer) -> None:
        # A generation block only marks text for training, and `with` leaves text as it is too.
        self._source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", source)
        self._token_names, self._tokenizer = token_names, tokenizer

    def encode(
        self,
        messages: Iterable[Message],
        *,
        reply: bool = True,
        continued: bool = False,
        arguments: Mapping[str, Any],
    ) -> list[int]:
        """Only the template can write a special token or a role marker. In a message, each is text."""
        guarded = [m | {"content": self._escaped(m["content"])} for m in _checked(messages)]
        if continued:
            text = self._render_unfinished(guarded, arguments)
        else:
            text = self._render(guarded, reply, arguments)
        if _BREAK not in text and _CUT not in text:
            return self._tokenizer.encode(text)
        ids: list[int] = []
        tokenizer = opening = self._tokenizer
        for number, part in enumerate(self._markers.split(text)):
            if number % 2 == 0:
                first, *others = part.replace(_BREAK, "").split(_CUT)
                ids += opening.encode(first, special=False)
                for other in others:
                    ids += tokenizer._continuing.encode(other, special=False)
                continue
            ids += tokenizer.encode(part)
            # Some tokenizers put a space after a special token too, and some only at the start.
            after = tokenizer.encode(f"{part}a")[1:]
            opening = tokenizer if after == tokenizer.encode("a") else tokenizer._continuing
        return ids

    @lazy
    def end_of_turn(self) -> list[int]:
        """The token that the template puts right after a reply, if it is not ordinary text."""
        after = self._sample("user", "assistant").rpartition(_END)[2].lstrip()
        added = self._tokenizer._added_names()
        return [token for token in self._tokenizer.encode(after)[:1] if token in added]

    @lazy
    def _markers(self) -> re.Pattern[str]:
        """The special tokens, and any other added ones with which the template marks turns."""
        turns = ("user", "assistant", "user")
        samples = self._sample(*turns) + self._sample("system", *turns)
        names = {name for name in self._tokenizer._added_names().values() if name in samples}
        ordered = sorted({*names, *self._tokenizer._special_names()}, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, ordered)) or '(?!)'})")

    def _sample(self, *roles: str) -> str:
        """What it writes around messages of these roles, or nothing if it refuses them."""
        with suppress(GlassformerError):
            return self._render([{"role": role, "content": _END} for role in roles], False, {})
        return ""

    @lazy
    def variables(self) -> set[str]:
        """The names that it reads, such as enable_thinking."""
        from jinja2 import meta

        return meta.find_undeclared_variables(self._template.environment.parse(self._source))

    def marks_turns_with(self, name: str) -> bool:
        """Whether the loop over the messages writes that token, by its name or by its role."""
        loop = re.search(r"(?s)\{%[-+]?\s*for\b.*endfor", self._source)
        roles = [role for role, own in self._token_names.items() if own == name]
        return loop is not None and any(word in loop[0] for word in (name, *roles))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source, self._token_names, self._tokenizer)

    def _escaped(self, content: str) -> str:
        def escape(name: re.Match[str]) -> str:
            if name[0] in self._tokenizer._special_names():
                return _BREAK.join(name[0])
            return f"{name[0][0]}{_CUT}{name[0][1:]}"

        return self._markers.sub(escape, content.replace(_BREAK, "").replace(_CUT, ""))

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

    def _render_unfinished(self, messages: Sequence[Message], arguments: Mapping[str, Any]) -> str:
        """Up to the end of the last message's text, so that the model goes on with that."""
        *earlier, last = messages
        marked = {**last, "content": f"{last['content']}{_END} "}
        text, found, rest = self._render([*earlier, marked], False, arguments).rpartition(_END)
        if not found:
            raise InputError("The chat template leaves out the last message, so it cannot go on.")
        return text if rest.startswith(" ") else text.rstrip()  # as the template trims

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
        return jinja.from_string(self._source, helpers | {"tools": None, "documents": None})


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
