"""From a request's body to checked work for the model."""

import codecs
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import cast

from ..core.config import cache_bytes_per_token
from ..core.edits import Edit
from ..core.errors import InputError
from ..engine.generation import Generation
from ..engine.model import Model, reader_of, runner_of
from ..engine.prompts import Prompt
from ..engine.sampling import SamplingOptions
from ..engine.sequences import TokenSequence
from ..text.tokenizer import Tokenizer
from .bodies import MOST_SEQUENCES, Body, ChatBody, CompletionBody

COMPLETION_TOKENS, CHAT_TOKENS = 16, 1024  # for a request with no max_tokens
MOST_EDITED_TAPS = 4096  # over all of a request's prompts
MOST_LOGPROBS = 1_000_000  # in one reply
_LONGEST_TAP_NAME = 100
_COPIES_OF_AN_EDITED_TAP = 4


@dataclass(frozen=True)
class PreparedPrompt:
    ids: list[int]
    text: str
    offsets: list[int]  # where each id begins in the text
    sequence: TokenSequence  # with the edits; each sample restarts it
    memory: int  # the bytes that one sequence from it may come to hold


@dataclass(frozen=True)
class GenerationRequest:
    """Choice i is sample i % samples of prompt i // samples."""

    prompts: list[PreparedPrompt]
    samples: int
    settings: Generation
    alternatives: int | None  # how many top tokens to report, if log-probabilities are wanted
    echo: bool
    warnings: Sequence[str] = ()  # of text that has no token

    @property
    def size(self) -> int:
        return len(self.prompts) * self.samples


def read_completion(model: Model, body: CompletionBody) -> GenerationRequest:
    if body.suffix or (body.best_of or 1) > (body.n or 1):
        raise InputError(f"{'suffix' if body.suffix else 'best_of above n'} is not supported.")
    given = body.prompt or ""
    is_one = isinstance(given, str) or isinstance(given[0], int)
    prompts: Sequence[Prompt] = [given] if is_one else given  # type: ignore[assignment, list-item]
    count = COMPLETION_TOKENS if body.max_tokens is None else body.max_tokens
    request = _request(model, body, prompts, count, body.logprobs, bool(body.echo))
    return _warned(model, request, (prompt for prompt in prompts if isinstance(prompt, str)))


def read_chat(model: Model, body: ChatBody) -> GenerationRequest:
    if body.tools or body.functions:
        raise InputError("Tools and functions are not supported.")
    if (body.response_format or {}).get("type", "text") != "text":
        raise InputError("Only a response_format of text is supported.")
    messages = [
        {
            "role": "system" if m.role == "developer" else m.role,
            "content": "\n".join(p.text for p in m.content)
            if isinstance(m.content, list)
            else m.content or "",
        }
        for m in body.messages
    ]
    limits = (body.max_completion_tokens, body.max_tokens, CHAT_TOKENS)
    count = next(limit for limit in limits if limit is not None)
    alternatives = (body.top_logprobs or 0) if body.logprobs else None
    request = _request(model, body, [model.chat_prompt(messages)], count, alternatives, False)
    return _warned(model, request, (message["content"] for message in messages))


def _warned(model: Model, request: GenerationRequest, texts: Iterable[str]) -> GenerationRequest:
    losses = {reader_of(model).lost_text(text) for text in texts}
    return replace(request, warnings=sorted(filter(None, losses)))


def _request(
    model: Model,
    body: Body,
    prompts: Sequence[Prompt],
    max_tokens: int,
    alternatives: int | None,
    echo: bool,
) -> GenerationRequest:
    runner = runner_of(model)
    reader = reader_of(model)
    config, samples = model.config, body.n or 1
    if len(prompts) * samples > MOST_SEQUENCES:
        raise InputError(
            f"That is {len(prompts) * samples:,} choices, and the limit is {MOST_SEQUENCES}."
        )
    given = {name: value for name, value in body if value is not None}
    sampling = reader.sampling(cast("SamplingOptions", given))
    settings = Generation(sampling, max_tokens, body.seed, body.stop, bool(body.ignore_eos))
    edits = [Edit.from_json(entry) for entry in body.edits or ()]
    if any(len(edit.tap) > _LONGEST_TAP_NAME for edit in edits):
        raise InputError(f"A tap's name has at most {_LONGEST_TAP_NAME} characters.")
    taps = [tap for edit in edits for tap in runner.taps(edit.tap)]
    if len(taps) * len(prompts) > MOST_EDITED_TAPS:
        raise InputError(
            f"The edited taps times the prompts come to more than the limit of {MOST_EDITED_TAPS:,}."
        )

    def prompted(prompt: Prompt) -> PreparedPrompt:
        ids = reader.read(prompt)
        reach = settings.reach(len(ids), config.context)
        sequence = runner.sequence(ids, edits, reach=reach, keep_cache=True)
        shapes = (tap.shape(config, len(ids)) for tap in taps if tap.name != "logits")
        edited = max(map(math.prod, shapes), default=0)
        memory = reach * cache_bytes_per_token(config) + 4 * _COPIES_OF_AN_EDITED_TAP * edited
        return PreparedPrompt(ids, *_spelled_out(model.tokenizer, prompt), sequence, memory)

    read = list(map(prompted, prompts))
    if alternatives is not None:
        tokens = sum(min(max_tokens, config.context + 1 - len(p.ids)) for p in read)
        if echo:
            tokens += sum(len(p.ids) for p in read)
        if (count := tokens * samples * (alternatives + 1)) > MOST_LOGPROBS:
            raise InputError(
                f"The reply could hold {count:,} log-probabilities; the limit is {MOST_LOGPROBS:,}."
            )
    return GenerationRequest(read, samples, settings, alternatives, echo)


def _spelled_out(tokenizer: Tokenizer, prompt: Prompt) -> tuple[str, list[int]]:
    """A prompt's text, and where each token begins. An empty one is read as the start token."""
    if isinstance(prompt, str):
        return prompt, [token.start for token in tokenizer.tokens(prompt)] or [0]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    data = (tokenizer.token_bytes(i) if i < tokenizer.vocab_size else b"" for i in prompt)
    pieces = list(map(decoder.decode, data))
    return "".join(pieces) + decoder.decode(b"", True), [0, *accumulate(map(len, pieces[:-1]))]
