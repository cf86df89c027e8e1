"""A run that its caller drives a step at a time, with no files and no threads of its own."""

import os
from typing import Unpack, cast

from ..backends import open_backend
from ..checkpoints.special_tokens import SpecialIds
from ..checkpoints.tensors import safetensors_bytes
from ..engine.loading import config_of
from ..engine.model import Model
from ..engine.prompts.reader import PromptReader
from ..io.writing import new_folder
from ..support.errors import InputError
from ..tokenizers.characters import END, CharacterTokenizer
from ..tokenizers.tokenizer import checked_text
from .corpus import Corpus, TaskTexts
from .learner import Evaluation, Learner
from .live_model import LiveModel, Untrained, open_learning
from .losses import Losses
from .model_files import new_config, write_model_files
from .ranks import Ranks
from .recipe import Recipe, RecipeOptions, given_options
from .tasks import TASKS


class Trainer:
    """Trains a new GPT-2 on the characters of `text`, or on a `task`, as `train` would.

    The keywords are those of `train`. `losses` has each step's loss so far.
    """

    def __init__(
        self,
        text: str | None = None,
        *,
        backend: str | None = None,
        threads: int | None = None,
        **options: Unpack[RecipeOptions],
    ) -> None:
        given = given_options(options)
        if (text is None) == ("task" not in given):
            raise InputError("Give either a text or a task to learn from.")
        if "start_from" in given or given.get("tokenizer", "chars") != "chars":
            raise InputError("A Trainer makes a new model of characters. For any other, use train.")
        if text is not None and len(checked_text(text)) < 256 and os.path.isfile(text):  # noqa: PTH113
            raise InputError(
                f"A Trainer takes the text itself, and {text!r} is a file. Read it first."
            )
        self.recipe = recipe = Recipe.checked(given, None)
        text = TASKS[recipe.task].alphabet if recipe.task else cast("str", text)
        self.tokenizer = CharacterTokenizer(text.replace(END, "") if recipe.special else text)
        end = self.tokenizer.vocab_size - 1
        config = config_of(new_config(recipe, end + 1, end))
        ends = frozenset([end])
        reader = PromptReader(
            self.tokenizer, config, SpecialIds(end, ends, ends, False, recipe.bos)
        )
        data: Corpus | TaskTexts
        if recipe.task:
            data = TaskTexts(TASKS[recipe.task], reader, recipe)
        else:
            ids = self.tokenizer.encode(text, special=recipe.special)
            data = Corpus(lambda start, count: ids[start : start + count], len(ids), reader, recipe)
        ops = open_learning(backend, recipe.precision, threads, None)
        model = LiveModel(reader, Untrained(recipe), ops)
        self._learner = Learner(model, data, recipe, Losses(), Ranks())
        self.losses = self._learner.history.losses

    def step(self) -> float:
        """Learns from one more batch, and gives its loss."""
        if len(self.losses) == self.recipe.steps:
            raise InputError(
                f"The run has had all its {self.recipe.steps:,} steps. Begin one with more."
            )
        return self._learner.step()

    def evaluate(self) -> Evaluation:
        """The held-out `loss`, and for a task the `accuracy`."""
        return self._learner.evaluate()

    def sample(self) -> str:
        return self._learner.sample()

    def to_model(self) -> Model:
        """A model with a copy of the weights as they are now."""
        return self._learner.model.copied(f"step {len(self.losses):,}", None, open_backend())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model to a new folder, which `load` reads."""
        save_model(self._learner, folder)


def learner_of(trainer: Trainer) -> Learner:
    """For the explorer, which keeps a run's earlier steps."""
    return trainer._learner  # noqa: SLF001


def save_model(learner: Learner, folder: str | os.PathLike[str]) -> None:
    tokenizer = learner.model.reader.tokenizer
    with new_folder(folder) as draft:
        write_model_files(
            learner.recipe, map(tokenizer.token_text, range(tokenizer.vocab_size - 1)), draft
        )
        (draft / "model.safetensors").write_bytes(safetensors_bytes(learner.weights()))
