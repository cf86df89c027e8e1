"""Each prompt's right and wrong tokens, from the forms in which users give them."""

import math
from collections.abc import Collection, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

from ..core.marks import EncodedPrompt
from ..core.weights import Floats
from ..engine.model import Model, reader_of, runner_of
from ..engine.prompts.reader import answer_tokens, one_token
from ..support import checks
from ..support.errors import InputError
from ..support.foreign import as_list, as_python, is_list

Answer: TypeAlias = str | int
Tokens: TypeAlias = Answer | Collection[Answer]  # one, or a set of them
Answers: TypeAlias = (
    Tokens | tuple[Tokens | None, Tokens] | Sequence[Tokens | tuple[Tokens, Tokens]]
)


Ids: TypeAlias = int | list[int] | tuple[int, ...]  # a token, a set, or a phrase of several tokens


class Expected(NamedTuple):
    right: Ids
    wrong: Ids | None


def read_answers(model: Model, answers: Any, count: int, wants_pairs: bool) -> list[Expected]:
    """Each prompt's right and wrong ids. A single answer or pair applies to all prompts."""
    return [_expected(model, entry) for entry in _for_each_prompt(answers, count, wants_pairs)]


def refuse_missing_spaces(
    model: Model, prompts: Sequence[EncodedPrompt], answers: Any, wants_pairs: bool
) -> None:
    """A word's token holds the space before it, and the same letters without one are another token."""
    reader, runner = reader_of(model), runner_of(model)
    for ids, entry in zip(
        prompts, _for_each_prompt(answers, len(prompts), wants_pairs), strict=True
    ):
        for word in [entry] if _is_one(entry) else entry:
            if not (isinstance(word, str) and word[:2].isalpha() and len(word) > 1):
                continue
            (prediction,) = runner.predict([runner.sequence(ids)], [1])
            bare, spaced = (answer_tokens(reader, text)[0] for text in (word, f" {word}"))
            if lacks_space(prediction.logits, bare, spaced):
                raise InputError(
                    f"The answer {word!r:.60} lacks its space: {' ' + word!r:.60} is over 100 times as "
                    f"likely here. Write that, or give the id {bare} for the token without a space."
                )


def lacks_space(logits: Floats, bare: int, spaced: int) -> bool:
    """Whether the token with a leading space is so much likelier that the bare one is a slip."""
    return bool(logits[spaced] - logits[bare] > math.log(100))


def _for_each_prompt(answers: Any, count: int, wants_pairs: bool) -> list[Any]:
    answers = as_python(answers)
    if _is_one(answers):
        return [answers] * count
    listed = list(map(as_python, as_list(answers, "a list of answers")))
    if len(listed) == 2 and all(map(_is_one, listed)):
        if count != 2 or wants_pairs:
            listed = [listed] * count
        elif isinstance(answers, tuple):
            raise InputError(
                "Two answers for two prompts may be a pair, or one for each. Give a list of one for "
                "each, or a list of pairs."
            )
    if count == 2 and isinstance(answers, tuple) and all(isinstance(e, list) for e in answers):
        raise InputError(
            "These two lists may be the two prompts' pairs, or the rights and the wrongs. Give a list "
            "of (right, wrong) pairs. Write a set of tokens in braces."
        )
    if len(listed) != count:
        raise InputError(
            f"There are {count} prompts and {len(listed)} pairs of answers. A sweep needs as many of "
            "each, and at least one."
        )
    return listed


def spelled(model: Model, ids: Ids) -> str:
    """An answer's text. A set's tokens are separated by bars."""
    if isinstance(ids, tuple):
        return b"".join(map(model.tokenizer.token_bytes, ids)).decode("utf-8", "backslashreplace")
    return "|".join(map(model.tokenizer.token_text, ids if isinstance(ids, list) else [ids]))


def _expected(model: Model, entry: Any) -> Expected:
    if isinstance(entry, Expected):
        return entry
    if _is_one(entry):
        return Expected(_ids(model, entry), None)
    if not is_list(entry) or len(pair := list(entry)) != 2:
        raise InputError(
            f"Answers are pairs such as (' Mary', ' John'), not {entry!r:.80}. For several right "
            "tokens, use a set."
        )
    return Expected(_ids(model, pair[0]), None if pair[1] is None else _ids(model, pair[1]))


def _is_one(entry: object) -> bool:
    return isinstance(entry, str | Set | range) or checks.is_whole(entry)


def _ids(model: Model, tokens: Any) -> Ids:
    if isinstance(tokens, str):
        first, *rest = answer_tokens(reader_of(model), tokens)
        return (first, *rest) if rest else first
    if not is_list(tokens):
        return one_token(reader_of(model), tokens)
    ids = sorted({one_token(reader_of(model), token) for token in as_list(tokens, "tokens")})
    if not ids:
        raise InputError("A set of answers is empty.")
    return ids
