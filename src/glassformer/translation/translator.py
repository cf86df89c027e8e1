"""Translation by an encoder-decoder model, a sentence at a time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise, tee
from typing import NamedTuple, Unpack, cast

import numpy as np

from ..core.capabilities import require_support
from ..core.edits import Edit, checked_edits, frozen
from ..core.marks import EncodedPrompt
from ..core.weights import Floats
from ..display import notebook
from ..display.grid import Grid
from ..engine.decoding.beams import BeamOptions, BeamRules, Search, beam_search
from ..engine.decoding.generation_config import with_defaults
from ..engine.model import Model, reader_of, runner_of
from ..engine.prompts.reader import Seq2Seq, about_prompt
from ..engine.prompts.seq2seq import Direction, Seq2SeqReader
from ..engine.results import Completion, FinishCause
from ..support import checks
from ..support.errors import InputError, warn
from ..support.foreign import as_list
from ..support.progress import progress_bar
from ..tokenizers.tokenizer import checked_text
from .alignment import TokenAlignment, by_word
from .copying import UNWRITABLE, SourceTokens, source_tokens, with_closing_quote, with_copies
from .sentences import is_wrapped, paragraphs, sentence_spans, unwrapped

DEFAULT_MODEL = "google-t5/t5-small"

# The letters that T5 writes as its unknown token, each with a spelling that it has tokens for.
_LOOK_ALIKES = {
    "de": {"Ä": "ä", "Ö": "ö"},
    "fr": {"À": "à", "Â": "â", "Ç": "ç", "Ê": "ê", "Ô": "ô", "ë": "e", "ï": "i", "œ": "oe"},
    "ro": {"Ş": "ş", "Ţ": "ţ"},
}


class TranslateOptions(BeamOptions, total=False):
    max_tokens: int
    edits: Edit | Iterable[Edit]


class SplitText(NamedTuple):
    """A text's sentences, and what stands before, between and after them, which is kept as it is."""

    text: str
    sentences: list[SourceTokens]
    gaps: list[str]


@dataclass(frozen=True)
class Translation:
    """`ids` and `logprobs` cover every token that was written, with each sentence's end token."""

    source: str
    text: str
    ids: list[int]
    logprobs: list[float]
    finish_cause: FinishCause
    _sentences: list[tuple[SourceTokens, list[int]]] = field(compare=False, repr=False)
    _translator: "Translator" = field(compare=False, repr=False)

    def alignment(self) -> Grid:
        """[target word, source word]: where the decoder attends as it writes each word.

        It is the mean of all cross-attention heads in the later half of the decoder. The task's prefix
        and the special tokens are left out, and each row is scaled to sum to 1. Attention is not a
        true alignment: the encoder has mixed each word with its neighbours.
        """
        if not self._sentences:
            raise InputError("A text with no words has no alignment.")
        blocks = self._translator.aligning_blocks
        title = f"Cross-attention, over all heads of decoder blocks {blocks[0]} to {blocks[-1]}"
        return by_word([self._translator.aligned(*own) for own in self._sentences], title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the alignment's figure as .svg, .png or .pdf."""
        self.alignment().save(path)

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return notebook.text(self.source, self.text)


class Translator:
    """A model, with the prefix and the search that it wants for one language."""

    def __init__(self, model: Model, to: str | None, options: TranslateOptions) -> None:
        checks.keywords(options, TranslateOptions)
        require_support(model.config, "translate")
        reader = cast("Seq2SeqReader", reader_of(model))
        self.model, self._reader = model, reader
        self._direction = _direction(reader, to)
        self._prefix = reader.source_tokenizer.encode(self._direction.prefix)
        own = reader.search_settings.but(**self._direction.settings)
        beams = own.size("num_beams", 1) if options.get("beams") is None else options["beams"]
        self._options = with_defaults({**options, "beams": beams}, own, samples=False)
        longest = own.size("max_length", model.config.context) - len(reader.decoder_prefix)
        self._rules = BeamRules.of(reader, own, {"max_tokens": longest} | self._options)
        self.edits = frozen(checked_edits(options.get("edits")))

    def split(self, text: str) -> SplitText:
        """A line break ends a sentence, unless the lines of its paragraph look wrapped."""
        lines: list[str] = []
        for _, own in paragraphs(checked_text(text).splitlines()):
            lines += [unwrapped(own)] if any(is_wrapped(*pair) for pair in pairwise(own)) else own
        sentences, gaps = [], [""]
        for line in lines:
            done = 0
            for start, end in sentence_spans(line, self._direction.source_language):
                tokens = source_tokens(line[start:end], self._reader.source_tokenizer)
                if tokens.has_words:
                    self.prompt(tokens)  # refuses one that is too long
                    sentences.append(tokens)
                    gaps[-1] += line[done:start]
                    gaps.append("")
                    done = end
            gaps[-1] += line[done:] + "\n"
        gaps[0] = gaps[0].lstrip()
        gaps[-1] = gaps[-1].rstrip()
        return SplitText(text, sentences, gaps)

    def source_ids(self, source: SourceTokens) -> list[int]:
        return [*self._prefix, *source.ids]

    def prompt(self, source: SourceTokens, target: Sequence[int] = ()) -> EncodedPrompt:
        return self._reader.read(Seq2Seq(self.source_ids(source), target))

    def search(self, source: SourceTokens) -> Search:
        rules = self._rules
        if "max_tokens" not in self._options:  # the checkpoint's limit is for usual sentences
            rules = replace(rules, max_tokens=max(rules.max_tokens, 2 * len(source.ids)))
        return Search(runner_of(self.model), self._reader, self.prompt(source), self.edits, rules)

    def each(self, texts: Iterable[SplitText], batch_size: int) -> Iterator[Translation]:
        """In order. Only the texts in hand are held, so there may be any number."""
        batch_size = checks.whole("batch_size", batch_size, 1, 1024)
        to_search, to_join = tee(texts)
        searches = (self.search(sentence) for text in to_search for sentence in text.sentences)
        found = beam_search(runner_of(self.model), searches, batch_size)
        for text in to_join:
            own = islice(found, len(text.sentences))
            yield self.joined(text, [search.completion() for search in own])

    def joined(self, text: SplitText, completions: Sequence[Completion]) -> Translation:
        parts = text.gaps[:1]
        for source, found, gap in zip(text.sentences, completions, text.gaps[1:], strict=True):
            written = found.text
            if source.unknown or self.model.tokenizer.unknown_id in found.ids:
                written = "".join(self.aligned(source, found.ids).target)
            parts += [with_closing_quote(written.strip(), source, self._direction.language), gap]
        cuts = (found.finish_cause for found in completions if found.finish_reason == "length")
        return Translation(
            source=text.text,
            text="".join(parts),
            ids=[token for found in completions for token in found.ids],
            logprobs=[logprob for found in completions for logprob in found.logprobs],
            finish_cause=next(cuts, "end_of_text"),
            _sentences=[
                (s, found.ids) for s, found in zip(text.sentences, completions, strict=True)
            ],
            _translator=self,
        )

    @property
    def aligning_blocks(self) -> range:
        """Earlier blocks attend widely, or to the end token."""
        return range(self.model.config.n_layers // 2, self.model.config.n_layers)

    @property
    def sentence_corner(self) -> tuple[int, int]:
        """In cross-attention: the query that writes the first token, and the sentence's first key."""
        reader = self._reader
        return len(reader.decoder_prefix) - 1, len(reader.source_prefix) + len(self._prefix)

    def aligned(
        self, source: SourceTokens, written: Sequence[int], pattern: Floats | None = None
    ) -> TokenAlignment:
        """By this cross-attention, [query, key], or else by the mean over `aligning_blocks`."""
        reader, tokenizer = self._reader, self.model.tokenizer
        if pattern is None:
            taps = [f"blocks.{layer}.cross_attn.pattern" for layer in self.aligning_blocks]
            trace = self.model.trace(self.prompt(source, written[:-1]), taps, edits=self.edits)
            pattern = np.asarray(np.mean([trace[tap] for tap in taps], (0, 1)))
        target = [token for token in written if token not in reader.special_ids.ends]
        first_query, first_key = self.sentence_corner
        shares = pattern[first_query:][: len(target) or 1, first_key:-1]
        slots = [i for i, token in enumerate(target) if token == tokenizer.unknown_id]
        texts = list(map(tokenizer.token_text, target)) or [""]
        texts = with_copies(texts, slots, source, shares)
        for slot in slots:
            if texts[slot] == UNWRITABLE:
                texts[slot] = self._missing_letter(source, target, slot)
        return TokenAlignment(texts, source.texts, shares)

    def _missing_letter(self, source: SourceTokens, target: Sequence[int], slot: int) -> str:
        """The letter whose look-alike the model finds likeliest in the place of this unknown token."""
        tokenizer, letters = self.model.tokenizer, _LOOK_ALIKES.get(self._direction.language, {})
        letters = {
            own: alike for own, alike in letters.items() if self._reader.tokenizer.lost_text(own)
        }
        if not letters:
            return UNWRITABLE
        pieces = list(map(tokenizer.token_text, target))
        texts = (
            "".join([*pieces[:slot], alike, *pieces[slot + 1 :]]) for alike in letters.values()
        )
        prompts = [self.prompt(source, tokenizer.encode(text)) for text in texts]
        totals = [scores.total for scores in self.model.score_many(prompts, edits=self.edits)]
        return list(letters)[int(np.argmax(totals))]


def translate(
    model: Model,
    texts: str | Iterable[str],
    to: str | None = None,
    *,
    batch_size: int = 32,
    progress: bool | None = None,
    **options: Unpack[TranslateOptions],
) -> list[Translation]:
    """Translate each text by beam search, a sentence at a time.

    Text that the model has no token for, such as an emoji or `{name}`, is copied through.

    Args:
        to: The language's code, such as "de". It may be left out if the model knows only one.
        **options: `beams`, `length_penalty`, `early_stopping` and each sentence's `max_tokens`, as
            for `Model.generate`, but by default the checkpoint's own; and `edits`.
    """
    translator = Translator(model, to, options)
    listed = [texts] if isinstance(texts, str) else as_list(texts, "a list of texts")
    split = []
    for index, text in enumerate(listed):
        with about_prompt(index, len(listed)):
            split.append(translator.split(text))
    results: list[Translation] = []
    with progress_bar("Translating", len(listed), "text", progress) as bar:
        for result in translator.each(split, batch_size):
            warn_of_gaps(result, f"Translation {len(results)}")
            results.append(result)
            bar.update()
    return results


def warn_of_gaps(result: Translation, name: str) -> None:
    if result.finish_cause != "end_of_text":
        warn(f"{name} was cut short, after {len(result.ids):,} tokens.")
    if result.text.count(UNWRITABLE) > result.source.count(UNWRITABLE):
        warn(f"{name} has {UNWRITABLE} in the place of a character that the model cannot write.")


def _direction(reader: Seq2SeqReader, to: str | None) -> Direction:
    directions = reader.directions
    if not directions:
        raise InputError("This checkpoint names no language that it translates into. Try generate.")
    if to is None and len(directions) == 1:
        to = next(iter(directions))
    if not isinstance(to, str) or to not in directions:
        problem = "Choose a language (--to)" if to is None else f"There is no language {to!r:.40}"
        known = checks.listing(sorted(directions), "and")
        raise InputError(f"{problem}. This model translates to {known}.")
    return directions[to]
