"""A conversation with a model that has a chat template."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack, cast

from ..core.edits import Edit, checked_edits, edits_of_each
from ..support import checks
from ..support.errors import TooLongError, warn
from .decoding.generation import PrefixCache
from .decoding.generation_config import with_defaults
from .model import GenerateOptions, Model
from .results import Completion, Piece


class Chat:
    """A conversation. It keeps the messages and the KV cache, so a turn reads only new tokens.

    The keywords are those of `Model.generate`, for every turn. Those that are left out are as the
    checkpoint's generation_config.json has them, and `max_tokens` is otherwise 512.
    With `truncate=True`, a conversation that outgrows the context goes on without its oldest turns.
    `template_arguments` go to the chat template, such as Qwen3's {"enable_thinking": False}.
    """

    def __init__(
        self,
        model: Model,
        system: str | None = None,
        *,
        template_arguments: Mapping[str, Any] | None = None,
        **options: Unpack[GenerateOptions],
    ) -> None:
        model._reader.require_chat()
        self.messages = [] if system is None else [{"role": "system", "content": system}]
        self._model, self._prefix = model, PrefixCache()
        checks.keywords(options, GenerateOptions)
        chosen = with_defaults(options, model._reader.search_settings, samples=True)
        self._options = cast("GenerateOptions", {"max_tokens": 512, "bos": False, **chosen})
        self._template_arguments = dict(template_arguments or {})

    def __getstate__(self) -> dict[str, object]:
        """A pickle or copy holds the messages, but not the KV cache."""
        return vars(self) | {"_prefix": PrefixCache()}

    def say(self, text: str, *, edits: Sequence[Edit] = (), begin: str = "") -> Completion:
        """The model's reply.

        Args:
            edits: Edits for this turn, after the chat's own. They act on the whole conversation.
            begin: The reply's first words. The completion omits them, and `messages` has them.
        """
        *_, last = self.stream(text, edits=edits, begin=begin)
        assert last.completion is not None
        return last.completion

    def stream(self, text: str, *, edits: Sequence[Edit] = (), begin: str = "") -> Iterator[Piece]:
        """The reply, a token at a time. `messages` gains both sides when the reply is whole."""
        asked = [*self.messages, {"role": "user", "content": text}]
        begun = [{"role": "assistant", "content": begin}] if begin else []
        prompt = self._prompt([*asked, *begun], bool(begin))
        options, prefix = self._options, self._prefix
        if own := checked_edits(edits):  # then the keys and values are not those of other turns
            options = options | {"edits": [*edits_of_each(options.get("edits"))(0), *own]}
            prefix = PrefixCache()
        pieces = self._model._stream(prompt, options, prefix, bool(begin))

        def keep_reply(piece: Piece) -> Piece:
            if piece.completion:
                reply = {"role": "assistant", "content": begin + piece.completion.text}
                self.messages[:] = [*asked, reply]
            return piece

        return map(keep_reply, pieces)

    def _prompt(self, messages: list[dict[str, str]], is_begun: bool) -> list[int]:
        """To truncate, it drops whole turns, but no system message, until a reply has room."""
        context = self._model.config.context
        may_drop = self._options.get("truncate")
        room = min(self._options["max_tokens"], context // 2) if may_drop else 0
        turns = [i for i, message in enumerate(messages) if message["role"] == "user"]

        def without(count: int) -> list[int]:
            cut = turns[count] if count else 0
            kept = [m for i, m in enumerate(messages) if i >= cut or m["role"] == "system"]
            arguments = self._template_arguments
            return self._model.chat_prompt(kept, continue_final_message=is_begun, **arguments)

        prompt, dropped = without(0), 0
        if may_drop and len(prompt) + room > context:
            fewer = range(len(turns) - 1)
            dropped = bisect_left(fewer, True, key=lambda n: len(without(n)) + room <= context)
            prompt = without(dropped)
        if may_drop and len(prompt) > context:
            raise TooLongError(
                f"Without any earlier turn, this one has {len(prompt):,} tokens, and the model's "
                f"context is {context:,}. Shorten it, or the system message."
            )
        if dropped:
            warn(
                "The conversation has outgrown the context, so its oldest turns are no longer read."
            )
        return prompt
