"""From the predictions at each token to the surprisal of each word."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import Literal, NamedTuple, TypeAlias, TypedDict, Unpack, overload

import numpy as np

from ..core.capabilities import require_support
from ..engine.model import Model, reader_of, runner_of
from ..engine.prompts.blanks import BLANK
from ..engine.prompts.masked import MaskedReader
from ..engine.running.batching import grouped
from ..engine.unembedding import Translator
from ..support import checks
from ..support.errors import InputError
from ..support.foreign import as_list
from ..support.lazy import lazy
from ..tokenizers.tokenizer import Token
from .correction import CORRECTIONS, Correction
from .predictors.left_to_right import LeftToRightPredictor, start_ids
from .predictors.masked import MASKINGS, MaskedPredictor
from .predictors.readout import END, ENTROPY, LAYERS, LOGPROB, SPACE, Edits, Layers, Readout
from .predictors.texts import Predicted, Report, Tokenized
from .predictors.windows import Sliding
from .results import SubwordSurprisal, Surprisal, WordSurprisal
from .stimuli.normalization import as_seen
from .stimuli.passages import JOINS, JoinedText, compose, refuse_blank

UNITS = {"bits": math.log(2), "nats": 1.0}
CHARACTERS_AT_ONCE = 100_000  # texts share their prefixes within this many

Text: TypeAlias = str | Sequence[str]  # whole, or as its regions
Predictor: TypeAlias = LeftToRightPredictor | MaskedPredictor


class InputOptions(TypedDict, total=False):
    bos: bool
    start_token: str | int | None
    leading_space: bool
    join: Literal["auto", "space", "none"]
    verbatim: bool
    edits: Edits


class TextOptions(InputOptions, total=False):
    window: int | None
    stride: int | None


class ScoringOptions(TextOptions, total=False):
    unit: Literal["bits", "nats"]
    masking: Literal["word", "token"]
    context_words: int | None


class SurprisalOptions(ScoringOptions, total=False):
    correction: Literal["pimentel-meister", "oh-schuler"]
    layers: Layers | None
    translators: Sequence[Translator | None] | None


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
        verbatim (bool): Score the exact characters. By default a text is put in NFC, invisible
            characters are dropped, and a no-break space, a run of spaces or a single line break is
            read as one space.
        window (int): Tokens read at once: by default the model's context length, up to 8,192.
        stride (int): How far the window moves over a long text: by default half a window.
        edits (Edits): Changes to the model's taps, made in every window.
        context_words (int): Show the model only this many words before each word.
        masking (str): For a masked model: "word" (default) masks the rest of a token's word too, and
            "token" does not.
        layers (Layers): Fill the result's `layers` by the logit lens after these numbers of blocks,
            or after "all".
        translators (list): For a tuned lens, a map for the stream that enters each block.
    """
    results = list(WordScorer(model, **options).score(with_contexts(text, context)))
    return results[0] if isinstance(text, str) else results


def with_contexts(text: object, context: object) -> list[tuple[list[str], list[str]]]:
    """Each text's regions and contexts, from the arguments of `surprisal`."""
    texts = _listed("text", text, 1)
    contexts = _listed("context", context, len(texts))
    if len(contexts) != len(texts):
        raise InputError(f"There are {len(texts):,} texts, but {len(contexts):,} contexts.")
    return [
        (_listed("text", own, 1), [before]) for own, before in zip(texts, contexts, strict=True)
    ]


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
        self.verbatim = bool(options.get("verbatim"))
        self.predictor = _predictor(model, options)
        self.is_masked = isinstance(self.predictor, MaskedPredictor)
        lens = options.get("layers"), options.get("translators")
        self.readout = Readout.checked(runner_of(model), options.get("edits"), *lens)
        if "context_words" in self.predictor.settings and self.readout.has_positions:
            raise InputError(
                "With context_words each word is read in a text of its own, so an edit cannot name "
                "a position."
            )

    @property
    def settings(self) -> dict[str, object]:
        return {
            "unit": self._unit,
            **({} if self.is_masked else {"correction": self.correction.name}),
            "leading_space": self._leading_space,
            "join": self.join,
            "verbatim": self.verbatim,
            **self.predictor.settings,
            **self.readout.settings,
        }

    def score(
        self,
        texts: Iterable[tuple[Sequence[str], Sequence[str]]],
        report: Report | None = None,
        *,
        dry_run: bool = False,
        raw_only: bool = False,
    ) -> Iterator[Surprisal]:
        """For each pair of regions and contexts. A dry run has the words and tokens, and NaN.

        `raw_only` spares the work of the entropy and the correction, which are then NaN.
        """
        passages = (self._compose(regions, self.joined(contexts)) for regions, contexts in texts)
        for passages_now in grouped(passages, lambda own: len(own.text) + 1, CHARACTERS_AT_ONCE):
            group = list(map(self._tokenized, passages_now))
            if dry_run:
                blanks = (
                    np.full((len(text.ids) + 1, self.readout.width), np.nan) for text in group
                )
                predicted: Iterable[Predicted] = (Predicted(blank, blank) for blank in blanks)
            else:
                predicted = self.predictor.predict(group, self.readout, report, raw_only)
            yield from map(self._with_layers, group, predicted)

    def tokenized(self, regions: Sequence[str], contexts: Sequence[str]) -> Tokenized:
        return self._tokenized(self._compose(regions, self.joined(contexts)))

    def as_read(self, texts: Sequence[str]) -> Sequence[str]:
        for text in texts:
            if not isinstance(text, str):
                raise InputError(f"A text, region or context must be a str, not {text!r:.60}.")
        return texts if self.verbatim else list(map(as_seen, texts))

    def joined(self, contexts: Sequence[str]) -> str:
        contexts = self.as_read(contexts)
        for context in contexts:
            refuse_blank(context)
        if len(contexts) == 1:
            return contexts[0]
        return compose(contexts, join=self.join).text

    def ids(self, context: str, text: str) -> list[int]:
        """All that the model reads to score a text."""
        return [*self.predictor.start, *self._ids(self._tokens(self._compose([text], context)))]

    def before_word(self, context: str) -> WordStart:
        passage = self._compose([self._any_letter], context)
        tokens = self._tokens(passage)
        cut = next(i for i, token in enumerate(tokens) if token.end > passage.words[0].start)
        if cut and tokens[cut - 1].bytes == b" " and not tokens[cut].bytes.startswith(b" "):
            cut -= 1  # this vocabulary has no " x"
        ids = [*self.predictor.start, *self._ids(tokens[:cut])]
        return WordStart(ids, tokens[cut].bytes.startswith(b" "), cut == 0, passage.is_unspaced)

    @lazy
    def _any_letter(self) -> str:
        """It stands for the next word. A vocabulary of characters may lack any particular one."""
        tokenizer = self.model.tokenizer
        texts = chain("x", map(tokenizer.token_text, range(tokenizer.vocab_size)))
        for text in texts:
            if text.isalnum() and not tokenizer.lost_text(text):
                return text
        raise InputError(f"{self.model.name} has no letters or digits to make a word of.")

    def _tokenized(self, passage: JoinedText) -> Tokenized:
        tokens = self._tokens(passage)
        lost_text, unknown = self.model.tokenizer.lost_text, []
        if lost_text(passage.text):
            words = (passage.text[word.start : word.end] for word in passage.words)
            unknown = [index for index, word in enumerate(words) if lost_text(word)]
        return Tokenized(passage, tokens, self._ids(tokens), unknown)

    def _tokens(self, passage: JoinedText) -> list[Token]:
        """No token joins the context to the text, as that would leave a part of the text unscored."""
        if not passage.words:
            return []
        tokens = self.model.tokenizer.tokens(passage.text, special=False)
        cut, start = passage.context_end, passage.words[0].start
        if any(token.start < cut and token.end > start for token in tokens):
            return reader_of(self.model).tokens_apart(passage.text, cut)
        return tokens

    def _compose(self, regions: Sequence[str], context: str) -> JoinedText:
        regions = self.as_read(regions)
        if self.is_masked and not self.verbatim and any(map(BLANK.search, regions)):
            raise InputError(
                f"{' '.join(regions)!r:.80} has a blank, which has no surprisal. cloze and next fill "
                "one, and --verbatim scores the characters that spell it."
            )
        spaced = self._leading_space and not self.model.tokenizer.adds_space
        return compose(regions, context, join=self.join, leading_space=spaced)

    def _ids(self, tokens: Sequence[Token]) -> list[int]:
        return reader_of(self.model).checked(token.id for token in tokens)

    def _with_layers(self, text: Tokenized, predicted: Predicted) -> Surprisal:
        layers = {}
        for column, layer in enumerate(self.readout.layers, LAYERS):
            values = np.full_like(predicted.before, np.nan)
            values[:, LOGPROB] = predicted.before[:, column]
            layers[layer] = self._measure(text, Predicted(values, values))
        return replace(self._measure(text, predicted), layers=layers)

    def _measure(self, text: Tokenized, predicted: Predicted) -> Surprisal:
        passage, tokens, cuts, scale = text.passage, text.tokens, text.cuts, UNITS[self._unit]
        raw = ((0.0 - predicted.before[:, LOGPROB]) / scale).tolist()  # a subtraction gives no -0
        for index in text.unknown:  # the value would be that of another word
            raw[cuts[index] : cuts[index + 1]] = [math.nan] * (cuts[index + 1] - cuts[index])
        entropy = (predicted.before[:, ENTROPY] / scale).tolist()
        opening, closing = (factor / scale for factor in self._boundaries(tokens, predicted))
        words, subwords = [], list[SubwordSurprisal]()
        for index, span in enumerate(passage.words):
            first, end = cuts[index], cuts[index + 1]
            word = passage.text[span.start : span.end]
            if first == end:  # the token that covers it began in the word before
                words.append(WordSurprisal(index, word, 0, math.nan, math.nan, math.nan))
                continue
            total = math.fsum(raw[first:end])
            corrected = math.nan if self.is_masked else total
            if not passage.is_unspaced:
                corrected += float(opening[first] - closing[end])
            words.append(WordSurprisal(index, word, end - first, total, corrected, entropy[first]))
            for i, token in enumerate(tokens[first:end], first):
                place = (index, word, i - cuts[0])
                subwords.append(SubwordSurprisal(*place, token.text, token.id, raw[i], entropy[i]))
        scored = passage.text[passage.words[0].start : passage.words[-1].end] if words else ""
        regions = _regions(text, words)
        return Surprisal(scored, self._unit, words, regions, subwords, unknown=text.unknown)

    def _boundaries(
        self, tokens: Sequence[Token], predicted: Predicted
    ) -> tuple[np.ndarray, np.ndarray]:
        """Before each token, log Z for a word that opens there, and for one that closes there."""
        is_boundary = np.array([*(token.bytes.startswith(b" ") for token in tokens), True])
        is_first = np.arange(len(is_boundary)) == 0
        before, after = predicted
        opening = self.correction.at_word_start(
            before[:, SPACE], before[:, END], is_boundary, is_first
        )
        closing = self.correction.at_word_end(after[:, SPACE], after[:, END])
        return opening, np.where(is_boundary, closing, 0)


def _predictor(model: Model, options: SurprisalOptions) -> Predictor:
    require_support(model.config, "surprisal")
    reader, limit = reader_of(model), options.get("context_words")
    token = options.get("start_token")
    bos = options.get("bos", token is not None or reader_of(model).special_ids.knows_start)
    masking = checks.choice("masking", options.get("masking", MASKINGS[0]), MASKINGS)
    sliding = Sliding.checked(model.config, options.get("window"), options.get("stride"))
    if isinstance(reader, MaskedReader):
        if not bos or token is not None or limit is not None:
            raise InputError(
                "A masked model reads a whole text between tokens of its own, so it takes no "
                "--no-bos, --start-token or --context-words."
            )
        if "correction" in options:
            reader.warn_once("A masked model has no corrected surprisal, so correction is ignored.")
        return MaskedPredictor(model, reader, sliding, masking)
    if "masking" in options:
        reader.warn_once(f"{model.name} is not a masked model, so masking is ignored.")
    limit = None if limit is None else checks.whole("context_words", limit, 0)
    return LeftToRightPredictor(model, start_ids(model, bos, token), sliding, limit)


def _regions(text: Tokenized, words: Sequence[WordSurprisal]) -> list[WordSurprisal | None]:
    passage, unknown = text.passage, set(text.unknown)
    regions: list[WordSurprisal | None] = [None] * passage.regions
    for region, group in groupby(words, lambda word: passage.words[word.word_index].region):
        members = list(group)
        first, last = (passage.words[members[i].word_index] for i in (0, -1))
        scored = [word for word in members if word.tokens or word.word_index in unknown] or members
        regions[region] = WordSurprisal(
            members[0].word_index,
            passage.text[first.start : last.end],
            sum(word.tokens for word in scored),
            math.fsum(word.surprisal for word in scored),
            math.fsum(word.surprisal_corrected for word in scored),
            scored[0].entropy,
        )
    return regions


def _listed(name: str, items: object, copies: int) -> list[str]:
    if isinstance(items, str):
        return [items] * copies
    return as_list(items, f"a str or a list of them as the {name}")
