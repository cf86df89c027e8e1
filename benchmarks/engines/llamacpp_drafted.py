"""llama.cpp's greedy speculative decoding, with the same model in Q8_0 as its draft."""

from collections.abc import Sequence

from . import Ids, llamacpp

GUESSES = 5  # the fastest of 3, 5, 7, 11 and 15


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        self.exact, self.draft = (llamacpp.Adapter(model, p, threads) for p in (precision, "int8"))

    def generate(self, prompts: Sequence[Ids], tokens: int) -> int:
        (prompt,) = prompts
        ids, end = [*prompt, int(self.exact.read(prompt, 0).argmax())], len(prompt) + tokens
        drafted = 0  # positions in the draft's cache
        while len(ids) < end:
            start = len(ids) - 1
            for _ in range(min(GUESSES, end - len(ids) - 1)):
                ids.append(int(self.draft.read(ids[drafted:], drafted).argmax()))
                drafted = len(ids) - 1
            best = self.exact.read(ids[start:], start, every_position=True).argmax(1).tolist()
            guesses = [*ids[start + 1 :], None]
            kept = next(i for i, guess in enumerate(guesses) if guess != best[i])
            ids[start + 1 :] = best[: kept + 1]
            drafted = min(drafted, len(ids) - 1)
            self.exact.forget(len(ids) - 1)
            self.draft.forget(drafted)
        return len(ids) - len(prompt)
