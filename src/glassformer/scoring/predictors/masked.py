"""A masked model's pseudo-log-likelihood: each token is masked in turn, and predicted from the rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ...core.marks import MASK, EncodedPrompt
from ...engine.model import Model, runner_of
from ...engine.prompts.masked import MaskedReader
from ...engine.running.batching import batches
from .predictions import Predictions
from .readout import Readout
from .texts import Predicted, Report, Tokenized
from .windows import Sliding

# The first also masks the rest of the token's word (Kauf and Ivanova, 2023). The second is the
# original, of Salazar et al. (2020).
MASKINGS = ("word", "token")

_COPIES_AT_ONCE = 1024  # equal copies among these are run once, as in the two sentences of a pair

Copy = tuple[EncodedPrompt, int]  # a prompt with masks, and the token under the first


@dataclass(frozen=True)
class MaskedPredictor:
    model: Model
    reader: MaskedReader
    sliding: Sliding
    masking: str
    start: Sequence[int] = ()  # the reader adds its own tokens to each copy

    @property
    def settings(self) -> dict[str, object]:
        start = self.model.tokenizer.token_text(self.reader.first)
        method = {"values": "pseudo-log-likelihood", "masking": self.masking}
        return {"start_token": start, **method, **vars(self.sliding)}

    def predict(
        self, texts: Sequence[Tokenized], readout: Readout, report: Report | None, raw_only: bool
    ) -> Iterator[Predicted]:
        rows = self.logprobs((copy for text in texts for copy in self._copies(text)), readout)
        for done, text in enumerate(texts, 1):
            values = np.full((len(text.ids) + 1, readout.width), np.nan)
            for index in range(text.cuts[0], text.cuts[-1]):
                values[index] = next(rows)
            if report:
                report(done / len(texts))
            yield Predicted(values, values)

    def prompts(self, ids: list[int]) -> Iterator[tuple[list[int], range]]:
        held = defaultdict[range, list[int]](list)
        for index in range(len(ids)):
            window = self.sliding.around(index, len(ids))
            held[window].append(index - window.start + 1)
        for window, positions in held.items():
            prompt = [self.reader.first, *ids[window.start : window.stop], self.reader.last]
            yield prompt, range(positions[0], positions[-1] + 1)

    def logprobs(self, copies: Iterable[Copy], readout: Readout) -> Iterator[Predictions]:
        """A row of the readout's columns for each copy."""
        runner, waiting = runner_of(self.model), iter(copies)
        while some := list(islice(waiting, _COPIES_AT_ONCE)):
            alike = defaultdict[tuple[object, ...], list[int]](list)
            for row, (prompt, _) in enumerate(some):
                alike[prompt.marks[MASK], *prompt.ids].append(row)
            values = np.full((len(some), readout.width), np.nan)
            for batch in batches(alike.values(), lambda rows: len(some[rows[0]][0])):
                sequences = [runner.sequence(some[rows[0]][0], readout.edits) for rows in batch]
                for columns, predictions in readout.predict(runner, sequences, [1] * len(batch)):
                    for rows, prediction in zip(batch, predictions, strict=True):
                        for row in rows:
                            logprob = prediction.checked(readout.edits).logprob(some[row][1])
                            values[row, columns] = logprob
            yield from values

    def _copies(self, text: Tokenized) -> Iterator[Copy]:
        """A token's word is the user's own, less any punctuation, which is a word by itself."""
        passage, starts = text.passage, [token.start for token in text.tokens]
        breaks = self.reader.tokenizer.word_starts(passage.text)
        if passage.regions > 1 or " " in passage.text[passage.context_end :].strip():
            # The user has marked the words, and the tokenizer may take each Han character for one.
            breaks = {cut for cut in breaks if not passage.text[cut - 1 : cut + 1].isalnum()}
        word_starts = set(text.cuts)

        def continues_word(index: int) -> bool:
            if index in word_starts:
                return False
            return starts[index] not in breaks or starts[index] == starts[index - 1]

        for index in range(text.cuts[0], text.cuts[-1]):
            window, stop = self.sliding.around(index, len(text.ids)), index + 1
            while self.masking == "word" and stop in window and continues_word(stop):
                stop += 1
            ids = text.ids[window.start : window.stop]
            yield (
                self.reader.masking(ids, index - window.start, stop - window.start),
                text.ids[index],
            )
