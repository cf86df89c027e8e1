"""The bodies of OpenAI's requests. Unknown fields are ignored, and null means the default."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt

MOST_SEQUENCES = 128  # prompts times `n`, in one request

Alternatives = Annotated[int, Field(ge=0, le=20)]
Count = Annotated[int, Field(ge=0)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
Stop = Annotated[str, Field(max_length=1000)]


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Body(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    model: str | None = Field(None, description="Ignored: a server has one model.")
    max_tokens: Count | None = None
    n: Annotated[int, Field(ge=1, le=MOST_SEQUENCES)] | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] | None = None
    seed: int | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=64)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    # Beyond OpenAI's:
    top_k: Count | None = None
    min_p: Share | None = None
    repetition_penalty: float | None = None
    ignore_eos: bool | None = None
    edits: Annotated[list[dict[str, Any]], Field(max_length=256)] | None = None


class CompletionBody(Body):
    prompt: str | list[StrictInt] | list[str] | list[list[StrictInt]] | None = None
    echo: bool | None = None
    logprobs: Alternatives | None = None
    best_of: int | None = Field(None, description="Supported only up to n.")
    suffix: str | None = Field(None, description="Not supported.")


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[TextPart] | None = None


class ChatBody(Body):
    messages: Annotated[list[Message], Field(min_length=1, max_length=10_000)]
    max_completion_tokens: Count | None = None
    logprobs: bool | None = None
    top_logprobs: Alternatives | None = None
    tools: list[Any] | None = Field(None, description="Not supported.")
    functions: list[Any] | None = Field(None, description="Not supported.")
    response_format: dict[str, Any] | None = Field(None, description="Only text is supported.")
