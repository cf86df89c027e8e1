"""Finds the sentences of a text, and tells whether its lines were broken only to fit a page."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise

# sentencex keeps a quotation or a bracket whole, however many sentences it has.
_ENCLOSING = re.compile(r"""["“”„«»()\[\]]|(?<!\w)['\u2018\u2019]|['\u2018\u2019](?!\w)""")
_ENDED = re.compile(r"[.!?:;\u2026\u3002\uff01\uff1f]\W*$")
_INNER_END = re.compile(r"[^\W\d]{4}[.!?] \w")
_FEWEST_WORDS = 4  # in a line that was broken. A shorter one is a heading, or an entry in a list


def sentence_spans(text: str, language: str) -> Iterator[tuple[int, int]]:
    """Where each sentence starts and ends, without the white space around it."""
    cuts = set(_sentence_starts(text, language))
    for start in _sentence_starts(_ENCLOSING.sub(" ", text), language):
        if not text[start].islower():  # as in: "Really?" she said.
            while start and _ENCLOSING.match(text, start - 1):
                start -= 1
            if text[start - 1 : start].isspace():
                cuts.add(start)
    for start, end in pairwise([*sorted(cuts), len(text)]):
        yield start, start + len(text[start:end].rstrip())


def _sentence_starts(text: str, language: str) -> Iterator[int]:
    import sentencex

    end = 0
    for sentence in filter(None, map(str.strip, sentencex.segment(language, text))):
        start = text.index(sentence, end)
        end = start + len(sentence)
        yield start


def is_wrapped(line: str, following: str) -> bool:
    """Whether a sentence seems to run on from one line to the next."""
    line, following = line.strip(), following.strip()
    if not following or _ENDED.search(line) or len(line.split()) < _FEWEST_WORDS:
        return False
    return following[0].islower() or line.endswith(",") or bool(_INNER_END.search(line))


def paragraphs(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """The lines between blank ones, with the number of the first. Each blank line comes alone."""
    for is_filled, group in groupby(enumerate(lines, 1), lambda pair: bool(pair[1].strip())):
        if is_filled:
            numbers, own = zip(*group, strict=True)
            yield numbers[0], list(own)
        else:
            yield from ((number, [line]) for number, line in group)


def unwrapped(lines: Iterable[str]) -> str:
    return " ".join(line.strip() for line in lines)
