"""From the predictions at each token to the surprisal of each word."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias, TypedDict, Unpack, overload

import numpy as np

from ..engine.model import Model, reader_of, runner_of
from ..engine.prompts import one_token
from ..engine.running.batching import grouped
from ..support import checks
from ..support.errors import InputError
from ..support.foreign import as_list
from ..text.tokenizer import Token
from .correction import CORRECTIONS, Correction
from .predictions import END, ENTROPY, LOGPROB, SPACE, Predictions, predict
from .results import SubwordSurprisal, Surprisal, WordSurprisal
from .stimuli.passages import JOINS, JoinedText, compose, refuse_blank
from .vocabulary import vocabulary_of
from .windows import Sliding

UNITS = {"bits": math.log(2), "nats": 1.0}
CHARACTERS_AT_ONCE = 100_000  # texts share their prefixes within this many

Text: TypeAlias = str | Sequence[str]  # whole, or as its regions


class ReadingMethod(TypedDict, total=False):
    unit: Literal["bits", "nats"]
    bos: bool
    start_token: str | int | None
    leading_space: bool
    join: Literal["auto", "space", "none"]
    window: int | None
    stride: int | None


class SurprisalOptions(ReadingMethod, total=False):
    correction: Literal["pimentel-meister", "oh-schuler"]


@overload
def surprisal(  # type: ignore[overload-overlap]
    model: Model, text: str, *, context: str = "", **options: Unpack[SurprisalOptions]
) -> Surprisal: ...
@overload
def surprisal(
    model: Model,
    text: Iterable[Text],
    *,
    context: str | Iterable[str] = "",
    **options: Unpack[SurprisalOptions],
) -> list[Surprisal]: ...
def surprisal(
    model: Model,
    text: str | Iterable[Text],
    *,
    context: str | Iterable[str] = "",
    **options: Unpack[SurprisalOptions],
) -> Surprisal | list[Surprisal]:
    """Each word's surprisal, for a text or a list of texts. A text in a list may be a list of regions.

    Args:
        context: Read first but not scored: one string for all texts, or one for each.
        unit (str): "bits" (default) or "nats".
        correction (str): "pimentel-meister" (default) or "oh-schuler", for `surprisal_corrected`.
        bos (bool): False reads no start token, so that the first word has no value.
        start_token (str | int): The text or id of a token to start from, in place of the model's own.
        leading_space (bool): Put a space before the first word.
        join (str): "auto" (default) puts a space between regions except at punctuation and hyphens,
            and in scripts that have none, such as Chinese.
            "space" always does. "none" never does, not even after the context.
        window (int): Tokens read at once: by default the model's context length, up to 8,192.
        stride (int): How far the window moves over a long text: by default half a window.
    """
    scorer = WordScorer(model, **options)
    texts = _listed("text", text, 1)
    contexts = _listed("context", context, len(texts))
    if len(contexts) != len(texts):
        raise InputError(f"There are {len(texts):,} texts, but {len(contexts):,} contexts.")
    pairs = zip(texts, contexts, strict=True)
    results = list(scorer.score((_listed("text", text, 1), [context]) for text, context in pairs))
    return results[0] if isinstance(text, str) else results


class WordStart(NamedTuple):
    """What is known of the next word after a context."""

    ids: list[int]  # that come before it
    is_spaced: bool
    is_first: bool
    is_unspaced_script: bool


class WordScorer:
    """A model with checked settings."""

    def __init__(self, model: Model, **options: Unpack[SurprisalOptions]) -> None:
        checks.keywords(options, SurprisalOptions)
        self.model = model
        self._unit = checks.choice("unit", options.get("unit", "bits"), UNITS)
        correction = options.get("correction", CORRECTIONS[0])
        self.correction = Correction(checks.choice("correction", correction, CORRECTIONS))
        self.join = checks.choice("join", options.get("join", "auto"), JOINS)
        self._leading_space = bool(options.get("leading_space"))
        self._start = start_ids(model, options.get("bos", True), options.get("start_token"))
        self._sliding = Sliding.checked(model.config, options.get("window"), options.get("stride"))
        self.window = self._sliding.window

    @property
    def settings(self) -> dict[str, object]:
        return {
            "unit": self._unit,
            "correction": self.correction.name,
            "start_token": next(map(self.model.tokenizer.token_text, self._start), None),
            "leading_space": self._leading_space,
            "join": self.join,
            **vars(self._sliding),
        }

    def score(
        self,
        texts: Iterable[tuple[Sequence[str], Sequence[str]]],
        report: Callable[[float], object] | None = None,
        *,
        dry_run: bool = False,
        raw_only: bool = False,
    ) -> Iterator[Surprisal]:
        """For each pair of regions and contexts. A dry run has the words and tokens, and NaN.

        `raw_only` spares the work of the entropy and the correction, which are then NaN.
        """
        passages = (self._compose(regions, self.joined(contexts)) for regions, contexts in texts)
        for group in grouped(passages, lambda passage: len(passage.text) + 1, CHARACTERS_AT_ONCE):
            tokens = [self._tokens(passage) for passage in group]
            windows = [
                list(self._sliding.over(self._ids(text), self._start if text else ()))
                for text in tokens
            ]
            flat = [window for text in windows for window in text]
            if dry_run:
                predicted = iter([np.full((len(w.ids) - w.first, 4), np.nan) for w in flat])
            else:
                vocabulary = None if raw_only else vocabulary_of(self.model)
                predicted = iter(predict(runner_of(self.model), flat, vocabulary, report))
            for passage, pieces, own in zip(group, tokens, windows, strict=True):
                # Row i is to be the prediction of token i. With no start token, the first has none.
                none = np.full((0 if self._start and own else 1, 4), np.nan)
                before = np.concatenate([none, *(next(predicted) for _ in own)])
                yield self._measure(passage, pieces, before)

    def joined(self, contexts: Sequence[str]) -> str:
        _check_texts(contexts)
        for context in contexts:
            refuse_blank(context)
        if len(contexts) == 1:
            return contexts[0]
        return compose(contexts, "", join=self.join, leading_space=False).text

    def ids(self, context: str, text: str) -> list[int]:
        """All that the model reads to score a text."""
        return [*self._start, *self._ids(self._tokens(self._compose([text], context)))]

    def before_word(self, context: str) -> WordStart:
        passage = self._compose(["x"], context)
        tokens = self._tokens(passage)
        cut = next(i for i, token in enumerate(tokens) if token.end > passage.words[0].start)
        if cut and tokens[cut - 1].bytes == b" " and not tokens[cut].bytes.startswith(b" "):
            cut -= 1  # this vocabulary has no " x"
        ids = [*self._start, *self._ids(tokens[:cut])]
        return WordStart(ids, tokens[cut].bytes.startswith(b" "), cut == 0, passage.is_unspaced)

    def _tokens(self, passage: JoinedText) -> list[Token]:
        """No token joins the context to the text, as that would leave a part of the text unscored."""
        if not passage.words:
            return []
        tokens = self.model.tokenizer.tokens(passage.text)
        cut, start = passage.context_end, passage.words[0].start
        if any(token.start < cut and token.end > start for token in tokens):
            return reader_of(self.model).tokens_apart(passage.text, cut)
        return tokens

    def _compose(self, regions: Sequence[str], context: str) -> JoinedText:
        _check_texts(regions)
        spaced = self._leading_space and not reader_of(self.model).adds_space
        return compose(regions, context, join=self.join, leading_space=spaced)

    def _ids(self, tokens: Sequence[Token]) -> list[int]:
        return reader_of(self.model).checked(token.id for token in tokens)

    def _measure(self, passage: JoinedText, tokens: list[Token], before: Predictions) -> Surprisal:
        scale = UNITS[self._unit]
        raw = ((-before[:, LOGPROB] + 0.0) / scale).tolist()  # adding zero turns -0 into 0
        entropy = (before[:, ENTROPY] / scale).tolist()
        opening, closing = (factor / scale for factor in self._boundaries(tokens, before))
        # A token belongs to the first word that ends after it starts.
        starts = [token.start for token in tokens]
        ends = [passage.context_end, *(word.end for word in passage.words)]
        cuts = [bisect_left(starts, end) for end in ends]
        words, subwords = [], list[SubwordSurprisal]()
        for index, span in enumerate(passage.words):
            first, end = cuts[index], cuts[index + 1]
            word = passage.text[span.start : span.end]
            if first == end:  # the token that covers it began in the word before
                words.append(WordSurprisal(index, word, 0, math.nan, math.nan, math.nan))
                continue
            total = math.fsum(raw[first:end])
            corrected = total
            if not passage.is_unspaced:
                corrected += float(opening[first] - closing[end])
            words.append(WordSurprisal(index, word, end - first, total, corrected, entropy[first]))
            for i, token in enumerate(tokens[first:end], first):
                place = (index, word, i - cuts[0])
                subwords.append(SubwordSurprisal(*place, token.text, token.id, raw[i], entropy[i]))
        text = passage.text[passage.words[0].start : passage.words[-1].end] if words else ""
        return Surprisal(text, self._unit, words, _regions(passage, words), subwords)

    def _boundaries(
        self, tokens: Sequence[Token], before: Predictions
    ) -> tuple[np.ndarray, np.ndarray]:
        """Before each token, log Z for a word that opens there, and for one that closes there."""
        is_boundary = np.array([*(token.bytes.startswith(b" ") for token in tokens), True])
        is_first = np.arange(len(is_boundary)) == 0
        space, end = before[:, SPACE], before[:, END]
        opening = self.correction.opening(space, end, is_boundary, is_first)
        return opening, np.where(is_boundary, self.correction.closing(space, end), 0)


def start_ids(model: Model, bos: bool, start_token: str | int | None) -> list[int]:
    """What the model reads before a text."""
    reader_of(model).require_decoder_only("Scoring words or a corpus")
    reader = reader_of(model)
    if start_token is None:
        start = [reader.start_token()] if bos else []
        if start and reader.chat and reader.chat.marks_turns_with(start[0]):
            reader.warn_once(
                f"This model's start token, {model.tokenizer.token_text(start[0])}, opens each turn of "
                "a chat, so ordinary text after it is very surprising. --start-token names another, "
                "such as <|endoftext|>."
            )
        return start
    if not bos:
        raise InputError(
            "start_token names a token to start from, so it cannot go with bos=False (--no-bos)."
        )
    return [one_token(reader, start_token, "start token")]


def _regions(passage: JoinedText, words: Sequence[WordSurprisal]) -> list[WordSurprisal | None]:
    regions: list[WordSurprisal | None] = [None] * passage.regions
    for region, group in groupby(words, lambda word: passage.words[word.word_index].region):
        members = list(group)
        first, last = (passage.words[members[i].word_index] for i in (0, -1))
        scored = [word for word in members if word.tokens] or members
        regions[region] = WordSurprisal(
            members[0].word_index,
            passage.text[first.start : last.end],
            sum(word.tokens for word in scored),
            math.fsum(word.surprisal for word in scored),
            math.fsum(word.surprisal_corrected for word in scored),
            scored[0].entropy,
        )
    return regions


def _check_texts(texts: Iterable[object]) -> None:
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"A text, region or context must be a str, not {text!r:.60}.")


def _listed(name: str, items: object, copies: int) -> list[str]:
    if isinstance(items, str):
        return [items] * copies
    return as_list(items, f"a str or a list of them as the {name}")
