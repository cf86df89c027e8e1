"""Finds the sentences of a text, and tells whether its lines were broken only to fit a page."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise

_APOSTROPHE = re.compile(r"(?<=\w)['\u2019](?=\w)")
_ENCLOSING = re.compile(r"""["'“”„«»()\[\]\u2018\u2019]""")
_ENDED = re.compile(r"[.!?:;\u2026\u3002\uff01\uff1f]\W*$")
_INNER_END = re.compile(r"[^\W\d]{4}[.!?] \w")
_NARROWEST = 55  # characters, to which a page's lines are filled
_FEWEST_WORDS = 4  # in a line that was broken. A shorter one is a heading, or an entry in a list


def sentence_spans(text: str, language: str) -> Iterator[tuple[int, int]]:
    """Where each sentence starts and ends, without the white space around it."""
    import sentencex

    # sentencex keeps a quotation or a bracket whole, however many sentences it has. So it sees none.
    bare = _ENCLOSING.sub(" ", _APOSTROPHE.sub("x", text))
    cuts, end = [len(text) - len(text.lstrip())], 0
    for sentence in filter(None, map(str.strip, sentencex.segment(language, bare))):
        start = bare.index(sentence, end)
        gap = text[end:start]
        is_speech_tag = gap.strip() and sentence[0].islower()  # as in: "Really?" she said.
        if end and not is_speech_tag:
            opening = re.search(r"(?<=\s)\S*$", gap)
            cuts.append(start - len(opening[0]) if opening else start)
        end = start + len(sentence)
    for start, stop in pairwise([*cuts, len(text)]):
        yield start, start + len(text[start:stop].rstrip())


def is_wrapped(line: str, following: str) -> bool:
    """Whether a sentence seems to run on from one line to the next."""
    line, following = line.strip(), following.strip()
    if not following or _ENDED.search(line) or len(line.split()) < _FEWEST_WORDS:
        return False
    is_running_text = len(line) >= _NARROWEST and line[-1].islower() and _INNER_END.search(line)
    return following[0].islower() or line.endswith(",") or bool(is_running_text)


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
