"""From a request's body to checked work for the model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ..core.config import cache_bytes_per_token
from ..core.edits import Edit, Noise
from ..core.taps import Tap
from ..engine.decoding.generation import Generation
from ..engine.decoding.generation_config import Constraints, with_defaults
from ..engine.decoding.sampling import SamplingOptions, checked_sampling
from ..engine.model import Model, reader_of, runner_of
from ..engine.prompts.reader import PromptOptions
from ..engine.running.sequences import TokenSequence
from ..support.errors import InputError, TooLongError
from .bodies import MOST_SEQUENCES, Body, ChatBody, CompletionBody

COMPLETION_TOKENS, CHAT_TOKENS = 16, 1024  # for a request with no max_tokens
MOST_EDITED_TAPS = 4096  # over all of a request's choices
MOST_LOGPROBS = 1_000_000  # in one reply
MOST_PROMPT_ROWS = 256  # in one pass
_MOST_SELECTED = 10_000_000  # numbers in edits' selectors and values, times taps and prompts
_LONGEST_TAP_NAME = 100
_COPIES_OF_AN_EDITED_TAP = 6


class ContextError(InputError):
    """Uses OpenAI's wording, which clients match before they shorten a prompt and retry."""

    OPENING = "This model's maximum context length is"

    def __init__(self, param: str, context: int, tokens: str) -> None:
        super().__init__(
            f"{self.OPENING} {context} tokens. However, your {param} resulted "
            f"in {tokens} tokens. Please reduce the length of the {param}."
        )
        self.param = param


@dataclass(frozen=True)
class PreparedPrompt:
    ids: list[int]
    text: str
    offsets: list[int]  # where each id begins in the text
    sequence: TokenSequence  # with the edits; each sample restarts it
    memory: int  # the peak bytes of one sequence from this prompt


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
    prompts: Sequence[str | Sequence[int]] = [given] if is_one else given  # type: ignore[assignment, list-item]
    count = COMPLETION_TOKENS if body.max_tokens is None else body.max_tokens
    bos = False if body.add_special_tokens is False else None
    prompt_options: PromptOptions = {"special": body.special is not False, "bos": bos}
    try:
        request = _request(
            model, body, prompts, count, body.logprobs, bool(body.echo), prompt_options
        )
    except TooLongError as error:
        raise ContextError("prompt", model.config.context, error.tokens) from None
    texts = [prompt for prompt in prompts if isinstance(prompt, str)]
    return _with_warnings(model, request, texts, prompt_options["special"])


def read_chat(model: Model, body: ChatBody) -> GenerationRequest:
    if body.tools or body.functions:
        raise InputError("Tools and functions are not supported.")
    if (body.response_format or {}).get("type", "text") != "text":
        raise InputError("Only a response_format of text is supported.")
    if body.continue_final_message and body.add_generation_prompt:
        raise InputError("continue_final_message and add_generation_prompt cannot both be true.")
    messages = [
        {"role": "system" if m.role == "developer" else m.role, "content": m.text}
        for m in body.messages
    ]
    texts = [message["content"] for message in messages]
    own = reader_of(model).search_settings.size("max_new_tokens", CHAT_TOKENS)
    limits = (body.max_completion_tokens, body.max_tokens, own)
    count = next(limit for limit in limits if limit is not None)
    alternatives = (body.top_logprobs or 0) if body.logprobs else None
    try:
        template = reader_of(model).require_chat()
        reader_of(model).refuse_far_too_long("".join(texts))
        ids = template.encode(
            messages,
            reply=body.add_generation_prompt is not False,
            continued=bool(body.continue_final_message),
            arguments=body.chat_template_kwargs or {},
        )
        request = _request(model, body, [ids], count, alternatives, False, {})
    except TooLongError as error:
        raise ContextError("messages", model.config.context, error.tokens) from None
    if body.continue_final_message:  # then the first word's space is a real one
        request = replace(request, settings=replace(request.settings, is_continued=True))
    return _with_warnings(model, request, texts, special=False)


def _with_warnings(
    model: Model, request: GenerationRequest, texts: Iterable[str], special: bool
) -> GenerationRequest:
    losses = {model.tokenizer.lost_text(text, special=special) for text in texts}
    return replace(request, warnings=sorted(filter(None, losses)))


def _request(
    model: Model,
    body: Body,
    prompts: Sequence[str | Sequence[int]],
    max_tokens: int,
    alternatives: int | None,
    echo: bool,
    prompt_options: PromptOptions,
) -> GenerationRequest:
    reader = reader_of(model)
    config = model.config
    samples = body.n or 1
    if len(prompts) * samples > MOST_SEQUENCES:
        raise InputError(
            f"That is {len(prompts) * samples:,} choices, and the limit is {MOST_SEQUENCES}."
        )
    given = {name: value for name, value in body if value is not None}
    if body.top_k == -1:
        given["top_k"] = 0
    if max_tokens == -1:
        max_tokens = config.context
    is_reply = isinstance(body, ChatBody)
    constraints = Constraints()
    if is_reply:
        given = with_defaults(given, reader.search_settings, samples=True)
        constraints = Constraints.of(reader.search_settings, reader.special_ids.ends)
    sampling = checked_sampling(reader, cast("SamplingOptions", given))
    settings = Generation(
        sampling,
        max_tokens,
        body.seed,
        body.stop,
        bool(body.ignore_eos),
        constraints=constraints,
        is_reply=is_reply,
    )
    edits, taps = _edits(model, body, len(prompts) * samples)

    def prepare(prompt: str | Sequence[int]) -> PreparedPrompt:
        options: PromptOptions = prompt_options if isinstance(prompt, str) else {"bos": False}
        ids = list(reader.read(prompt, options).ids)
        reach = settings.reach(len(ids), config.context)
        sequence = runner_of(model).sequence(ids, edits, reach=reach, keep_cache=True)
        sizes = (math.prod(tap.shape(config, len(ids))) for tap in taps if tap.name != "logits")
        edited = max(sizes, default=0) * min(len(ids), MOST_PROMPT_ROWS) // len(ids)
        memory = reach * cache_bytes_per_token(config) + 4 * _COPIES_OF_AN_EDITED_TAP * edited
        text, offsets = _text_and_offsets(model, prompt, bool(prompt_options.get("special")))
        offsets = [0] * (len(ids) - len(offsets)) + offsets  # a start token has no text
        return PreparedPrompt(ids, text, offsets, sequence, memory)

    read = list(map(prepare, prompts))
    if alternatives is not None:
        tokens = sum(min(max_tokens, config.context + 1 - len(p.ids)) for p in read)
        if echo:
            tokens += sum(len(p.ids) for p in read)
        if (count := tokens * samples * (alternatives + 1)) > MOST_LOGPROBS:
            raise InputError(
                f"The reply could hold {count:,} log-probabilities; the limit is {MOST_LOGPROBS:,}."
            )
    return GenerationRequest(read, samples, settings, alternatives, echo)


def _edits(model: Model, body: Body, choices: int) -> tuple[list[Edit], list[Tap]]:
    """The request's edits, checked against the limits, and the taps that they change."""
    config = model.config
    edits = [Edit.from_json(entry) for entry in body.edits or ()]
    sizes = {"pos": config.context, "key": config.context, "head": config.n_heads}
    sizes |= {"neuron": config.d_mlp, "feature": config.d_mlp}
    taps: list[Tap] = []
    work = 0
    for edit in edits:
        if len(edit.tap) > _LONGEST_TAP_NAME:
            raise InputError(f"A tap's name has at most {_LONGEST_TAP_NAME} characters.")
        if isinstance(edit, Noise):
            raise InputError("The server takes no noise edits, which are slow. Use add.")
        touched = runner_of(model).taps(edit.tap)
        taps += touched
        work += len(touched) * np.size(getattr(edit, "value", 0))
        for name, size in sizes.items():
            listed = getattr(edit, name)
            count = len(listed) if isinstance(listed, tuple) else 0
            if count > size:
                raise InputError(
                    f"An edit's {name} lists {count:,} entries, and there are only {size:,}."
                )
            work += len(touched) * count
    if len(taps) * choices > MOST_EDITED_TAPS:
        raise InputError(
            f"The edited taps, times the prompts and n, come to {len(taps) * choices:,}, which is more "
            f"than the limit of {MOST_EDITED_TAPS:,}."
        )
    if work * choices > _MOST_SELECTED:
        raise InputError(
            "The edits' lists and values, times their taps, the prompts and n, come to more than the "
            f"limit of {_MOST_SELECTED:,} numbers."
        )
    return edits, taps


def _text_and_offsets(
    model: Model, prompt: str | Sequence[int], special: bool
) -> tuple[str, list[int]]:
    """A prompt's text, and where each token begins. An empty one is read as the start token."""
    if isinstance(prompt, str):
        text, tokens = prompt, model.tokenizer.tokens(prompt, special=special)
    else:
        text, tokens = reader_of(model).spelled(prompt)
    return text, [token.start for token in tokens] or [0]
