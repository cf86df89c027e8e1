"""What a pass gives for each sequence. Only one batch is in memory at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from ...core.edits import Edit
from ...core.marks import EncodedPrompt
from ...core.weights import Floats
from .batching import batches
from .runner import Runner
from .sequences import TokenSequence


def all_logits(runner: Runner, prompt: EncodedPrompt, edits: Sequence[Edit]) -> Floats:
    return runner.ops.numpy(runner.logits([runner.sequence(prompt, edits)]))


def recorded_taps(
    runner: Runner, sequences: Iterable[TokenSequence], weight: int = 1
) -> Iterator[dict[str, Floats]]:
    """Each row holds `weight` times a plain row's memory."""
    for batch in batches(sequences, len, weight):
        runner.record(batch)
        yield from (sequence.recorded() for sequence in batch)


def token_logprobs(runner: Runner, sequences: Iterable[TokenSequence]) -> Iterator[Floats]:
    """For each sequence, those of every token but its first."""
    for batch in batches(sequences, lambda sequence: sequence.rows):
        targets = [sequence.ids[1:] for sequence in batch]
        for sequence in batch:
            # Nothing follows the last token, so it is read only for the sake of an Apply.
            if len(sequence) > 1 and sequence.is_causal and not sequence.is_observed:
                sequence.ids.pop()
        predictions = runner.predict(batch, [len(sequence) for sequence in batch])
        for sequence, tokens in zip(batch, targets, strict=True):
            logprobs = [
                prediction.checked(sequence.edits, position).logprob(tokens[position])
                for position, prediction in enumerate(islice(predictions, len(sequence)))
                if position < len(tokens)
            ]
            yield np.array(logprobs, np.float32)
