"""How much a prediction depends on each token: it is replaced by others that are likely there."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from ...core.weights import Floats
from ...engine.model import Model, reader_of, runner_of
from ...support.ranking import top_indices

REPLACEMENTS = 3  # for each token
_CANDIDATES = 200
_NOTICEABLE = 0.25  # of the largest effect


@dataclass(frozen=True)
class Word:
    """A token of the prompt. `effect` and `probability` are means over runs with its replacements."""

    pos: int
    token: str
    replacements: list[str]
    effect: float  # how far the metric falls
    probability: float  # the answer's


def replacements(
    model: Model, ids: Sequence[int], positions: Iterable[int], common: Collection[int]
) -> dict[int, list[int]]:
    """The unedited model's likeliest other tokens at each position. A start token has none."""
    runner, start = runner_of(model), reader_of(model).special_ids.start
    wanted = {position for position in positions if position or start not in (None, ids[0])}
    found = {}
    if 0 in wanted and start is not None:
        (first,) = runner.predict([runner.sequence([start])], [1])
        found[0] = _alternatives(model, ids[:1], first.logits, common)
    if (last := max(wanted, default=0)) > 0:
        for position, prediction in enumerate(
            runner.predict([runner.sequence(ids[:last])], [last]), 1
        ):
            if position in wanted:
                found[position] = _alternatives(
                    model, ids[: position + 1], prediction.logits, common
                )
    return {position: tokens for position, tokens in found.items() if tokens}


def suggested(words: Sequence[Word], ids: Sequence[int], common: Collection[int]) -> int | None:
    """The word whose route is most worth following.

    The last token always matters, and so do function words, for the grammar. So an earlier and rarer
    word is preferred, if it has a noticeable share of the largest effect.
    """
    earlier = [word for word in words if word.pos < len(ids) - 1]
    content = [w for w in earlier if ids[w.pos] not in common and any(map(str.isalnum, w.token))]
    largest = max((word.effect for word in earlier), default=0)
    for choices in (content, earlier):
        best = max(choices, key=lambda word: word.effect, default=None)
        if best and best.effect > _NOTICEABLE * largest > 0:
            return best.pos
    return max(words, key=lambda word: word.effect).pos if words else None


def _alternatives(
    model: Model, ids: Sequence[int], logits: Floats, common: Collection[int]
) -> list[int]:
    """For the last of these ids: tokens of its kind, which the text has not used in any spelling."""
    spell = model.tokenizer.token_text
    special = {reader_of(model).special_ids.start, *reader_of(model).special_ids.ends}
    used = {spell(token).strip().lower() for token in ids}

    def kind(token: int) -> list[bool]:
        text = spell(token)
        is_word = any(map(str.isalnum, text))
        return [text.startswith(" "), is_word, token in common, text.strip()[:1].isupper()]

    def unlikeness(token: int) -> list[bool]:
        is_used = spell(token).strip().lower() in used
        return [is_used, *(a != b for a, b in zip(kind(token), kind(ids[-1]), strict=True))]

    likeliest = top_indices(logits[: model.tokenizer.vocab_size], _CANDIDATES)
    others = [token for token in likeliest if token not in special and token != ids[-1]]
    return sorted(others, key=unlikeness)[:REPLACEMENTS]
