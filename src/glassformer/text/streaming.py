"""Turns generated tokens into text that is safe to show at once."""

import codecs
from collections.abc import Sequence


class TextStream:
    """Holds back half a character, and anything that may yet turn out to begin a stop string."""

    def __init__(self, stops: Sequence[str] = ()) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._stops = [stop for stop in stops if stop]
        self._held = ""
        self.stopped = False

    def push(self, data: bytes, *, final: bool = False) -> str:
        """The text that is now certain. It never includes a stop string or what follows one."""
        text = self._held + self._decoder.decode(data, final)
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped, self._held = True, ""
            return text[: min(found)]
        certain = len(text) if final else self._first_doubt(text)
        self._held = text[certain:]
        return text[:certain]

    def _first_doubt(self, text: str) -> int:
        for at in range(len(text) if self._stops else 0):
            if any(stop.startswith(text[at:]) for stop in self._stops):
                return at
        return len(text)
