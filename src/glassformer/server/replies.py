"""OpenAI's replies, whole or as a stream of chunks, from the worker's steps."""

import codecs
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

from ..engine.model import Model, reader_of
from ..tokenizers.tokenizer import Tokenizer
from .choices import ScoredToken, Step
from .requests import GenerationRequest

Json = dict[str, Any]


class Reply(ABC):
    id_prefix: str
    whole_kind: str
    chunk_kind: str

    def __init__(self, model: Model, request: GenerationRequest) -> None:
        self._model, self._request = model, request
        name = f"{self.id_prefix}-{uuid.uuid4().hex}"
        self._head: Json = {"id": name, "created": int(time.time()), "model": model.name}
        self._generated = 0
        self._spelled = cache(partial(_spelled, model.tokenizer))
        if request.warnings:
            self._head["warnings"] = request.warnings

    def whole(self, steps: Sequence[Step]) -> Json:
        by_choice: list[list[Step]] = [[] for _ in range(self._request.size)]
        for step in steps:
            by_choice[step.choice].append(step)
        choices = [self._choice(_merged(own), streamed=False) for own in by_choice]
        return self._head | {"object": self.whole_kind, "choices": choices, "usage": self._usage()}

    def chunks(self, step: Step) -> Iterator[Json]:
        yield self._chunk([self._choice(step, streamed=True)])

    def usage_chunk(self) -> Json:
        return self._chunk([]) | {"usage": self._usage()}

    def _chunk(self, choices: list[Json]) -> Json:
        return self._head | {"object": self.chunk_kind, "choices": choices}

    def _choice(self, step: Step, *, streamed: bool) -> Json:
        self._generated += step.generated
        logprobs = None if self._request.alternatives is None else self._logprobs(step)
        content = self._content(step.text, streamed)
        ending = {"logprobs": logprobs, "finish_reason": step.finish_reason}
        return {"index": step.choice, **content, **ending}

    def _usage(self) -> Json:
        read = sum(len(prompt.ids) for prompt in self._request.prompts)
        counts = {"prompt_tokens": read, "completion_tokens": self._generated}
        return counts | {"total_tokens": sum(counts.values())}

    @abstractmethod
    def _content(self, text: str, streamed: bool) -> Json: ...

    @abstractmethod
    def _logprobs(self, step: Step) -> Json: ...


class CompletionReply(Reply):
    id_prefix, whole_kind, chunk_kind = "cmpl", "text_completion", "text_completion"

    def __init__(self, model: Model, request: GenerationRequest) -> None:
        super().__init__(model, request)
        prompts = [prompt for prompt in request.prompts for _ in range(request.samples)]
        self._echoed = [iter(prompt.offsets if request.echo else ()) for prompt in prompts]
        self._offsets = [len(prompt.text) for prompt in prompts]
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in self._offsets]

    def _content(self, text: str, streamed: bool) -> Json:
        return {"text": text}

    def _logprobs(self, step: Step) -> Json:
        return {
            "tokens": [self._spelled(token.id) for token in step.tokens],
            "token_logprobs": [token.logprob for token in step.tokens],
            "top_logprobs": list(map(self._top, step.tokens)),
            "text_offset": [self._offset(step.choice, token) for token in step.tokens],
        }

    def _top(self, token: ScoredToken) -> Json | None:
        if token.logprob is None:
            return None
        top: Json = {}
        for other, logprob in token.top:
            top.setdefault(self._spelled(other), logprob)
        return top | {self._spelled(token.id): token.logprob}

    def _offset(self, choice: int, token: ScoredToken) -> int:
        if (offset := next(self._echoed[choice], None)) is None:
            offset = self._offsets[choice]
            data = _bytes(self._model.tokenizer, token.id)
            self._offsets[choice] += len(self._decoders[choice].decode(data))
        return offset


class ChatReply(Reply):
    id_prefix, whole_kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, model: Model, request: GenerationRequest) -> None:
        super().__init__(model, request)
        self._begun: set[int] = set()

    def chunks(self, step: Step) -> Iterator[Json]:
        if step.choice not in self._begun:
            self._begun.add(step.choice)
            role = {"role": "assistant", "content": ""}
            opening = {"index": step.choice, "delta": role, "logprobs": None, "finish_reason": None}
            yield self._chunk([opening])
        yield from super().chunks(step)

    def _content(self, text: str, streamed: bool) -> Json:
        if streamed:
            return {"delta": {"content": text}}
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _logprobs(self, step: Step) -> Json:
        def entry(token: int, logprob: float | None) -> Json:
            data = list(_bytes(self._model.tokenizer, token))
            return {"token": self._spelled(token), "logprob": logprob, "bytes": data}

        ends = reader_of(self._model).special_ids.chat_ends
        content = [
            entry(token.id, token.logprob)
            | {"top_logprobs": [entry(*other) for other in token.top]}
            for token in step.tokens
            if self._request.settings.ignore_eos or token.id not in ends
        ]
        return {"content": content, "refusal": None}


def _merged(steps: Sequence[Step]) -> Step:
    return steps[-1]._replace(
        text="".join(step.text for step in steps),
        tokens=[token for step in steps for token in step.tokens],
        generated=sum(step.generated for step in steps),
    )


def _bytes(tokenizer: Tokenizer, token: int) -> bytes:
    is_real = token < tokenizer.vocab_size
    return tokenizer.token_bytes(token) if is_real else tokenizer.token_text(token).encode()


def _spelled(tokenizer: Tokenizer, token: int) -> str:
    data = _bytes(tokenizer, token)
    try:
        return data.decode()
    except UnicodeDecodeError:  # part of a character
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)
