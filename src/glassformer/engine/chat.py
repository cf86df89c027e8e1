"""A conversation with a model that has a chat template."""

from collections.abc import Iterator
from typing import Unpack

from .generation import PrefixCache
from .model import GenerateOptions, Model
from .results import Completion, Piece


class Chat:
    """Keeps the messages, and the keys and values, so that a turn reads only what is new.

    The keywords are those of `Model.generate`, for every turn. `max_tokens` is 512 by default.
    """

    def __init__(
        self, model: Model, system: str | None = None, **options: Unpack[GenerateOptions]
    ) -> None:
        model._reader.require_chat()
        self.messages = [] if system is None else [{"role": "system", "content": system}]
        self._model, self._prefix = model, PrefixCache()
        self._options: GenerateOptions = {"max_tokens": 512, **options}

    def __getstate__(self) -> dict[str, object]:
        """A copy has the messages, and reads them afresh."""
        return vars(self) | {"_prefix": PrefixCache()}

    def say(self, text: str) -> Completion:
        """The model's reply."""
        *_, last = self.stream(text)
        assert last.completion is not None
        return last.completion

    def stream(self, text: str) -> Iterator[Piece]:
        """The reply, a token at a time. `messages` gains both sides when the reply is whole."""
        asked = [*self.messages, {"role": "user", "content": text}]
        pieces = self._model._stream(self._model.chat_prompt(asked), self._options, self._prefix)

        def noted(piece: Piece) -> Piece:
            if piece.completion:
                self.messages[:] = [*asked, {"role": "assistant", "content": piece.completion.text}]
            return piece

        return map(noted, pieces)
