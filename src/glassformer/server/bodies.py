"""The bodies of OpenAI's requests. Unknown fields are ignored, and null means the default."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictInt, TypeAdapter, field_validator

MOST_SEQUENCES = 128  # prompts times `n`, in one request

Alternatives = Annotated[int, Field(ge=0, le=20)]
Bias = Annotated[float, Field(ge=-100, le=100)]
CountOrAll = Annotated[int, Field(ge=-1, description="-1 means no limit.")]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
Stop = Annotated[str, Field(max_length=1000)]
T = TypeVar("T")
# Without fail_fast, a million bad entries would give a million errors.
List = Annotated[list[T], Field(fail_fast=True)]

_BIASES = TypeAdapter(List[tuple[int, Annotated[Bias, Field(allow_inf_nan=False)]]])


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Body(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    model: str | None = Field(None, description="Ignored: a server has one model.")
    max_tokens: CountOrAll | None = None
    n: Annotated[int, Field(ge=1, le=MOST_SEQUENCES)] | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: dict[int, Bias] | None = None
    seed: int | None = None
    stop: Stop | Annotated[List[Stop], Field(max_length=64)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    # Beyond OpenAI's:
    top_k: CountOrAll | None = None
    min_p: Share | None = None
    repetition_penalty: float | None = None
    ignore_eos: bool | None = None
    edits: Annotated[List[dict[str, Any]], Field(max_length=256)] | None = None

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _stop_at_the_first_bad_bias(cls, given: object) -> object:
        if isinstance(given, dict):
            return dict(_BIASES.validate_python(list(given.items())))
        return given


class CompletionBody(Body):
    prompt: str | List[StrictInt] | List[str] | List[List[StrictInt]] | None = None
    special: bool | None = Field(None, description="False reads <|endoftext|> as plain text.")
    add_special_tokens: bool | None = Field(None, description="False leaves out the start token.")
    echo: bool | None = None
    logprobs: Alternatives | None = None
    best_of: int | None = Field(None, description="Supported only up to n.")
    suffix: str | None = Field(None, description="Not supported.")


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class RefusalPart(BaseModel):
    type: Literal["refusal"]
    refusal: str


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | List[TextPart | RefusalPart] | None = None
    refusal: str | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or self.refusal or ""
        return "\n".join(p.text if isinstance(p, TextPart) else p.refusal for p in self.content)


class ChatBody(Body):
    messages: Annotated[List[Message], Field(min_length=1, max_length=10_000)]
    max_completion_tokens: CountOrAll | None = None
    logprobs: bool | None = None
    continue_final_message: bool | None = None
    chat_template_kwargs: dict[str, bool | int | str | None] | None = None
    add_generation_prompt: bool | None = None
    top_logprobs: Alternatives | None = None
    tools: list[Any] | None = Field(None, description="Not supported.")
    functions: list[Any] | None = Field(None, description="Not supported.")
    response_format: dict[str, Any] | None = Field(None, description="Only text is supported.")
