"""A prediction to be explained, from the forms in which users name it and its word."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from ...core.capabilities import require_support
from ...core.edits import Edit, edits_of_each, frozen
from ...core.marks import EncodedPrompt
from ...engine.model import Model, PassOptions, reader_of, runner_of
from ...engine.prompts.marked import Substring, place_marks
from ...engine.prompts.reader import Prompt
from ...engine.traces.recording import positions_in
from ...support.errors import InputError
from ..answers import Expected, Ids, read_answers, refuse_missing_spaces, spelled
from ..interventions.experiment import Experiment, PatchOptions
from ..metrics import MetricChoice
from .contrast import Search
from .vocabulary import vocabulary_of
from .words import Span, covering

Because: TypeAlias = str | Substring | int | Literal[True] | None


@dataclass(frozen=True, eq=False)
class Question:
    """A prediction to explain. Unlike an experiment, it can be pickled."""

    model: Model
    prompt: EncodedPrompt
    edits: Sequence[Edit]
    expected: Expected
    metric: MetricChoice | None = None

    @staticmethod
    def of(model: Model, prompt: Prompt, answers: Any, options: PassOptions) -> "Question":
        """The model's top token stands in for a right answer that is left out."""
        edits = edits_of_each(options.get("edits"))(0)
        require_support(model.config, "why", edits)
        if model.precision == "int8":
            raise InputError(
                "why measures small effects, which int8's rounding changes. Use f32 or f16."
            )
        runner, ids = runner_of(model), reader_of(model).read(prompt, options)
        sequence = runner.sequence(ids, edits)
        is_pair = isinstance(answers, tuple) and len(answers) == 2
        right, wrong = answers if is_pair else (answers, None)
        if right is None:
            rival = None if wrong is None else read_answers(model, wrong, 1, False)[0].right
            expected = Expected(_likeliest(model, ids, sequence.edits), rival)
        else:
            refuse_missing_spaces(model, [ids], answers, True)
            (expected,) = read_answers(model, answers, 1, True)
        if expected.right == expected.wrong:
            raise InputError(
                "The wrong answer is the answer itself. Name both, or another wrong one."
            )
        return Question(model, ids, frozen(sequence.edits), expected)

    def experiment(self) -> Experiment:
        usual = "logprob" if self.expected.wrong is None else "logit_difference"
        options: PatchOptions = {"metric": self.metric or usual, "edits": self.edits, "bos": False}
        flags = {"is_differentiated": True, "takes_phrases": True}
        return Experiment(self.model, [self.prompt], None, [self.expected], options, **flags)

    def search(self, because: Because = None, instead: str | None = None) -> Search:
        if not isinstance(instead, str | None):
            raise InputError(f"instead is a word, such as 'Spain', not {instead!r:.60}.")
        word = None if because is None or because is True else self.located(because)
        return Search(replace(self, metric="logprob").experiment(), word, instead)

    def located(self, word: str | Substring | int) -> Span:
        """The whole words at a substring, a mark or a position, which is a source's if there is one."""
        prompt, in_source = self.prompt, bool(self.prompt.source)
        if isinstance(word, str) and word in (*prompt.marks, *prompt.source_marks):
            in_source = word in prompt.source_marks
        elif isinstance(word, str | Substring):
            mark = Substring(word, tokens="all") if isinstance(word, str) else word
            searchable = reader_of(self.model).searchable
            texts = {side: searchable(prompt.side(side).ids)[0] for side in (True, False)}
            if all(text == text.lower() for text in texts.values()):  # as an uncased model has it
                mark = replace(mark, text=mark.text.lower())
            in_source = mark.text in texts[True]
            ids = list(prompt.side(in_source).ids)
            marked = place_marks({"word": mark}, ids, 0, *searchable(ids))
            return covering(self.model, prompt, in_source, positions_in(marked, "word"))
        return covering(self.model, prompt, in_source, positions_in(prompt.side(in_source), word))


def _likeliest(model: Model, prompt: EncodedPrompt, edits: Sequence[Edit]) -> Ids:
    """The top token. If that is only the space before a word, the word's first piece comes with it."""
    runner, tokens = runner_of(model), list[int]()
    for _ in range(2):
        (prediction,) = runner.predict([runner.sequence(prompt, edits, more=tokens)], [1])
        tokens.append(int(prediction.logits[: model.tokenizer.vocab_size].argmax()))
        is_full = model.config.kind == "masked" or len(prompt) == model.config.context
        if is_full or not vocabulary_of(model).function_words or spelled(model, tokens[0]) != " ":
            return tokens[0]
    return tuple(tokens)
