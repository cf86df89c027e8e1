"""A conversation with a model that has a chat template."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

from ..core.edits import Edit, checked_edits, edits_of_each
from .generation import PrefixCache
from .model import GenerateOptions, Model
from .results import Completion, Piece


class Chat:
    """A conversation. It keeps the messages and the KV cache, so a turn reads only new tokens.

    The keywords are those of `Model.generate`, for every turn. `max_tokens` is 512 by default.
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
        self._options: GenerateOptions = {"max_tokens": 512, "bos": False, **options}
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
        prompt = self._model.chat_prompt(
            [*asked, *begun], continue_final_message=bool(begin), **self._template_arguments
        )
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
