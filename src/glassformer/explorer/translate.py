"""The Translate page: an encoder-decoder's three kinds of attention, and its beams."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np

from ..checkpoints.locate import is_at_hand
from ..core.edits import Edit, Zero
from ..display.text import visible
from ..engine.decoding.beams import Search, beam_search
from ..engine.loading import load
from ..engine.model import Model, reader_of, runner_of
from ..engine.prompts.seq2seq import Seq2SeqReader
from ..lens.stacks import PATTERNS
from ..support.errors import InputError
from ..support.lazy import lazy
from ..tour import Stop
from ..translation.alignment import by_word, word_spans
from ..translation.copying import SourceTokens
from ..translation.translator import DEFAULT_MODEL, Translation, Translator
from .view import View

SENTENCE = "I get up at 6:30 in the morning."
MOST_TOKENS = 48  # of the source and of the target
_MOST_CHARACTERS = 40 * MOST_TOKENS
_FORMULA = "queries from the target, keys and values from the source"
_OFFER = (
    f"This page runs {DEFAULT_MODEL}, a real encoder-decoder. It is not on this machine yet: the "
    "download is 245 MB, and is kept for next time."
)

_MEAN = "np.mean([trace[f{!r}] for n in range({}, {})], axis=(0, 1))"
_SCRIPT = """\
import numpy as np
import glassformer as gf

model = gf.load({name!r})
edits = [{edits}]
(result,) = gf.translate(model, {source!r}, to={to!r}, max_tokens={most}, edits=edits)
print(result.text)

source = {read}  # the task's prefix and the sentence
target = {written}  # {whose}
scores = model.score(gf.Seq2Seq(source, target), edits=edits)
for token, logprob in zip(target, scores.logprobs):
    print(f"{{np.exp(logprob):.2%}}", repr(model.tokenizer.token_text(token)))
print(f"log-probability: {{scores.total:.2f}}")

trace = model.trace(gf.Seq2Seq(source, target[:-1]), "*.pattern", edits=edits)
patterns = {{  # each [query, key]
{patterns}
}}

shares = patterns["cross"][{corner[0]}:, {corner[1]}:-1]  # without the task's prefix and the end token
shares = shares / shares.sum(1, keepdims=True)
read = {source_words}
for word, start, stop in {target_words}:
    found = [(name, shares[start:stop, a:b].sum(1).mean()) for name, a, b in read]
    print(word, "reads", *(f"{{name}} {{share:.0%}}" for name, share in found if share > 0.04))
"""


class _Searched(NamedTuple):
    translator: Translator
    source: SourceTokens
    search: Search
    translation: Translation


class TranslatePage:
    def __init__(
        self, name: str, load: Callable[[], Model], obstacle: Callable[[View], Stop | None]
    ) -> None:
        """`obstacle` gives the page to show while the model cannot be loaded."""
        self._name, self._load, self._obstacle = name, load, obstacle
        self._searched = lru_cache(16)(self._search)

    @lazy
    def model(self) -> Model:
        return self._load()

    def visit(self, view: View) -> tuple[Stop, str]:
        """The page, and a script that reproduces its numbers."""
        if instead := self._obstacle(view):
            return instead, ""
        reader = cast("Seq2SeqReader", reader_of(self.model))
        source = SENTENCE if view.source is None else view.source
        form = {"source": source, "languages": list(reader.directions)}
        try:
            data, script = self._data_and_script(view, source)
        except InputError as error:  # the form stays, so that the text can be mended
            return Stop([str(error)], _FORMULA, form), ""
        lead = (
            f"The encoder of {self._name} reads the whole sentence. Its decoder then writes the "
            "translation a token at a time, and looks back at the source through cross-attention."
        )
        lost = reader.tokenizer.lost_text(view.target or "")
        return Stop([f"{lead} {lost}" if lost else lead], _FORMULA, form | data), script

    def _search(self, source: str, to: str, off: tuple[str, ...]) -> _Searched:
        translator = Translator(self.model, to, {"edits": _edits(off), "max_tokens": MOST_TOKENS})
        text = translator.split(source[: _MOST_CHARACTERS + 1])
        is_short = len(source) <= _MOST_CHARACTERS and len(text.sentences) == 1
        if not is_short or len(text.sentences[0].ids) > MOST_TOKENS:
            raise InputError(f"Type one sentence, of up to {MOST_TOKENS} tokens.")
        (tokens,) = text.sentences
        (search,) = beam_search(runner_of(self.model), [translator.search(tokens)], 1)
        return _Searched(translator, tokens, search, translator.joined(text, [search.completion()]))

    def _data_and_script(self, view: View, source: str) -> tuple[dict[str, Any], str]:
        model, tokenizer = self.model, self.model.tokenizer
        translator, tokens, search, best = self._searched(source, view.to, tuple(view.off))
        written = best.ids
        if view.target and view.target.strip():
            own = tokenizer.encode(view.target.strip(), special=False)
            written = [*own, *reader_of(model).special_ids.ends]
            if len(written) > MOST_TOKENS + 1:
                raise InputError(f"Type a translation of up to {MOST_TOKENS} tokens.")
        edits = translator.edits
        trace = model.trace(translator.prompt(tokens, written[:-1]), "*.pattern", edits=edits)
        stacks = {
            kind: np.stack([trace[tap.name] for tap in runner_of(model).taps(name)])
            for kind, name in PATTERNS.items()
        }
        later = translator.aligning_blocks
        patterns = {kind: stack[later].mean((0, 1)) for kind, stack in stacks.items()}
        if view.shown:
            kind, layer, head = view.shown.split(".")
            runner_of(model).sequence(translator.prompt(tokens), _edits((view.shown,)))  # checks it
            patterns[kind] = stacks[kind][int(layer), int(head)]
        aligned = translator.aligned(tokens, written, patterns["cross"])
        words = by_word([aligned], "")
        scores = model.score(translator.prompt(tokens, written), edits=edits)

        def labels(ids: Any) -> list[str]:
            return [visible(tokenizer.token_text(token)) for token in ids]

        script = _SCRIPT.format(
            name=self._name,
            edits=", ".join(f"gf.{edit!r}" for edit in edits),
            source=source,
            to=view.to,
            most=MOST_TOKENS,
            read=translator.source_ids(tokens),
            written=written,
            whose="your own translation" if view.target else "the model's translation",
            patterns=_pattern_lines(later, view.shown),
            corner=translator.sentence_corner,
            source_words=_spans(words.columns, aligned.source),
            target_words=_spans(words.rows, aligned.target),
        )
        data = {
            "text": best.text,
            "is_cut": best.finish_cause != "end_of_text",
            "unedited": self._searched(source, view.to, ()).translation.text,
            "words": {"target": words.rows, "source": words.columns, "shares": words.values},
            "tokens": {"source": labels(trace.source_ids), "target": labels(trace.ids)},
            "written": labels(written),
            "probabilities": np.exp(scores.logprobs),
            "patterns": patterns,
            "averaged": [later[0], later[-1]],
            "shape": {kind: stack.shape[:2] for kind, stack in stacks.items()},
            "beams": _beams(search, labels),
        }
        return data, script


def _offer(view: View) -> Stop | None:
    if view.download or is_at_hand(DEFAULT_MODEL):
        return None
    return Stop([_OFFER], _FORMULA, {"needs_download": True})


FROM_HUB = TranslatePage(DEFAULT_MODEL, lambda: load(DEFAULT_MODEL), _offer)


def _pattern_lines(averaged: Sequence[int], shown: str | None) -> str:
    """The script's lines for each kind of attention: a mean over those blocks, or one head."""
    patterns = {
        kind: _MEAN.format(tap.replace("*", "{n}"), averaged[0], averaged[-1] + 1)
        for kind, tap in PATTERNS.items()
    }
    if shown:
        kind, layer, head = shown.split(".")
        patterns[kind] = f"trace[{PATTERNS[kind].replace('*', layer)!r}][{head}]"
    return "\n".join(f"    {kind!r}: {value}," for kind, value in patterns.items())


def _spans(words: Sequence[str], tokens: Sequence[str]) -> list[tuple[str, int, int]]:
    return [
        (word, own.start, own.stop) for word, own in zip(words, word_spans(tokens), strict=True)
    ]


def _edits(names: tuple[str, ...]) -> list[Edit]:
    parts = (name.split(".") for name in names)
    return [
        Zero(PATTERNS[kind].replace("*", layer).replace("pattern", "z"), head=int(head))
        for kind, layer, head in parts
    ]


def _beams(search: Search, labels: Any) -> list[list[dict[str, Any]]]:
    """For each step, the texts that were kept, each with its parent's place in the step before."""
    best, steps = search.finished[0], []
    earlier: list[tuple[int, ...]] = [()]
    for length, live in enumerate(search.history[: len(best.ids)], 1):
        beams = [best] if length == len(best.ids) else live
        steps.append(
            [
                {
                    "token": labels(beam.ids[-1:])[0],
                    "parent": earlier.index(beam.ids[:-1]),
                    "score": beam.score,
                    "wins": beam.ids == best.ids[:length],
                }
                for beam in beams
            ]
        )
        earlier = [beam.ids for beam in beams]
    return steps
