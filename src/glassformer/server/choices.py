"""One choice of a request: its job, and the steps of its progress that go back to the client."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..engine.decoding.generation import DecodeRequest, PrefixCache
from ..engine.model import Model, reader_of, runner_of
from ..engine.results import FinishReason
from ..engine.running.sequences import Prediction
from ..support.ranking import top_indices
from .requests import GenerationRequest, PreparedPrompt

_LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity


class ScoredToken(NamedTuple):
    id: int
    logprob: float | None  # None for a prompt's first token
    top: list[tuple[int, float]]


class Step(NamedTuple):
    """Some progress of one choice: its echoed prompt, or one new token."""

    choice: int
    text: str
    tokens: list[ScoredToken]  # if log-probabilities are wanted
    generated: int
    finish_reason: FinishReason | None


@dataclass(eq=False)
class Choice:
    request: GenerationRequest
    index: int
    prompt: PreparedPrompt
    prefix: PrefixCache | None  # these two are shared by the samples of a prompt
    echoed: dict[int, ScoredToken]  # by position
    job: DecodeRequest = field(init=False)

    @property
    def is_finished(self) -> bool:
        return hasattr(self, "job") and self.job.completion is not None

    def start(self, model: Model) -> Iterator[Step]:
        request = self.request
        scores_prompt = request.echo and request.alternatives is not None
        self.job = DecodeRequest(
            runner_of(model),
            reader_of(model),
            self.prompt.sequence.restarted(self.prompt.ids),
            request.settings,
            sample=self.index % request.samples,
            prefix=self.prefix,
            on_prompt=self._prompt_scorer() if scores_prompt else None,
        )
        self.prefix = None  # so that the job can free it
        if self.job.completion:
            yield self._echo(self.job.completion.finish_reason)

    def advance(self, prediction: Prediction | None) -> Iterator[Step]:
        """Sample one token. `prediction` is None while the prefill is unfinished."""
        if prediction is None:
            return
        is_first = not self.job.has_begun
        alternatives = self.request.alternatives
        piece = self.job.advance(prediction)
        if not piece.ids or (is_first and self.request.echo):
            yield self._echo(None if piece.ids else piece.finish_reason)
        for token in piece.ids:
            tokens = [] if alternatives is None else [_scored(token, prediction, alternatives)]
            yield Step(self.index, str(piece), tokens, 1, piece.finish_reason)

    def _prompt_scorer(self) -> Callable[[int, Prediction], None]:
        """The callback avoids a reference cycle, so a cancelled choice frees its cache at once."""
        echoed, prompt, alternatives = self.echoed, self.prompt, self.request.alternatives or 0

        def score(position: int, prediction: Prediction) -> None:
            prediction.checked(prompt.sequence.edits, position - 1)
            echoed[position] = _scored(prompt.ids[position], prediction, alternatives)

        return score

    def _echo(self, reason: FinishReason | None) -> Step:
        if not self.request.echo:
            return Step(self.index, "", [], 0, reason)
        return Step(self.index, self.prompt.text, list(self.echoed.values()), 0, reason)


def choices_of(request: GenerationRequest) -> deque[Choice]:
    choices = deque[Choice]()
    for prompt in request.prompts:
        prefix, echoed = PrefixCache(), {0: ScoredToken(prompt.ids[0], None, [])}
        for _ in range(request.samples):
            choices.append(Choice(request, len(choices), prompt, prefix, echoed))
    return choices


def _scored(token: int, prediction: Prediction, alternatives: int) -> ScoredToken:
    ids = [token, *top_indices(prediction.logits, alternatives)]
    (_, own), *top = ((i, max(_LEAST_LOGPROB, prediction.logprob(i))) for i in ids)
    return ScoredToken(token, own, top)
