"""Cloze with a masked model, which reads the words on both sides of a blank."""

import math

import numpy as np

from ..core.marks import MASK
from ..engine.model import runner_of
from ..engine.prompts.blanks import BLANK
from ..support.errors import InputError
from ..support.ranking import top_indices
from .predictors.masked import MaskedPredictor
from .predictors.readout import LOGPROB, Readout
from .predictors.vocabulary import vocabulary_of
from .results import Cloze, ClozeWord

_SEVERAL_TOKENS = (
    "A target has several tokens, so it is given a mask for each. That tells the model its length, "
    "and its probability cannot be compared with those of the listed words, which have one token."
)


def blank_offset(context: str, place: str = "The context") -> int:
    """Where it starts."""
    blanks = list(BLANK.finditer(context))
    if len(blanks) != 1:
        raise InputError(
            f"{place} {context[-60:]!r} has {len(blanks)} blanks, and a masked model needs one, with "
            "the whole sentence around it: 'He mailed the letter without a ___.'"
        )
    return blanks[0].start()


def fill_mask(
    masked: MaskedPredictor, readout: Readout, context: str, target: str | None, top: int
) -> Cloze:
    """The list has only words of one token."""
    model, reader, runner = masked.model, masked.reader, runner_of(masked.model)
    is_spaced = context[: blank_offset(context)][-1:].isspace()
    prompt = reader.read(context, {"special": False})
    (prediction,) = runner.predict([runner.sequence(prompt, readout.edits)], [1])
    vocabulary = vocabulary_of(model)
    tokens = vocabulary.word_beginnings
    if not (is_spaced or reader.tokenizer.adds_space):
        tokens = np.setdiff1d(vocabulary.word_continuations, [reader.first, reader.mask])
    best = tokens[top_indices(prediction.checked(readout.edits).logits[tokens], top)].tolist()
    words = [
        ClozeWord(model.tokenizer.token_text(token).strip(), math.exp(prediction.logprob(token)))
        for token in best
    ]
    spelled = f" {target}" if is_spaced else target
    hidden = model.tokenizer.encode(spelled, special=False) if target and spelled else []
    if not hidden or reader.tokenizer.lost_text(target or ""):
        return Cloze(context, words, target, math.nan, None)
    if len(hidden) == 1:
        rank = best.index(hidden[0]) + 1 if hidden[0] in best else None
        return Cloze(context, words, target, math.exp(prediction.logprob(hidden[0])), rank)
    reader.warn_once(_SEVERAL_TOKENS)
    blank = prompt.marks[MASK]
    assert isinstance(blank, int)
    whole = reader.read([*prompt.ids[:blank], *hidden, *prompt.ids[blank + 1 :]]).ids[1:-1]
    stop = blank - 1 + len(hidden)
    copies = [(reader.masking(whole, i, stop), whole[i]) for i in range(blank - 1, stop)]
    logprob = sum(row[LOGPROB] for row in masked.logprobs(copies, readout))
    return Cloze(context, words, target, math.exp(logprob), None)
