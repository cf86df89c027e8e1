"""A transformer language model you can see through.

    import glassformer as gf

    model = gf.load("gpt2")
    model.generate("Canadians are friendly and", seed=1).text

The names here are the public interface. Modules below this one may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from . import _moved, lens  # noqa: F401
from .checkpoints.sae import load_sae
from .core.config import Config
from .core.edits import Add, Apply, Edit, Noise, Replace, Scale, Zero
from .core.sae import Sae
from .core.taps import Tap
from .engine.chat import Chat
from .engine.loading import load, load_tokenizer
from .engine.marked_prompts import Prompts, Substring
from .engine.model import Model
from .engine.prompts import Seq2Seq
from .engine.results import Candidate, Completion, Distribution, Logits, Piece, Scores
from .engine.traces.trace import Trace
from .lens.display.coloured_text import show
from .lens.parameters import Parameters, parameters
from .lens.translation import Translation, translate
from .support.errors import CheckpointError, GlassformerError, GlassformerWarning, InputError
from .text.tokenizer import Token, Tokenizer

if TYPE_CHECKING:
    from .explorer.notebook import Explorer, explore
    from .scoring.cloze import cloze, cloze_file, cloze_table
    from .scoring.pairs import pairs_file, pairs_table
    from .scoring.perplexity.evaluation import perplexity, perplexity_files
    from .scoring.results import (
        Accuracy,
        Cloze,
        ClozeWord,
        Perplexity,
        SubwordSurprisal,
        SuiteAccuracy,
        Surprisal,
        WordSurprisal,
    )
    from .scoring.suites.evaluation import suite_file
    from .scoring.table_surprisal import surprisal_file, surprisal_table
    from .scoring.vectors import word_vectors
    from .scoring.words import surprisal
    from .training.train import TrainingReport, train
    from .training.trainable import Trainable
else:

    def __getattr__(name: str) -> object:
        """The larger parts are imported on first use, so that the rest starts sooner."""
        for module, names in _LATER.items():
            if name in names:
                return getattr(import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


_LATER = {
    ".explorer.notebook": ("Explorer", "explore"),
    ".scoring.cloze": ("cloze", "cloze_file", "cloze_table"),
    ".scoring.pairs": ("pairs_file", "pairs_table"),
    ".scoring.perplexity.evaluation": ("perplexity", "perplexity_files"),
    ".scoring.results": (
        "Accuracy",
        "Cloze",
        "ClozeWord",
        "Perplexity",
        "SubwordSurprisal",
        "SuiteAccuracy",
        "Surprisal",
        "WordSurprisal",
    ),
    ".scoring.suites.evaluation": ("suite_file",),
    ".scoring.table_surprisal": ("surprisal_file", "surprisal_table"),
    ".scoring.vectors": ("word_vectors",),
    ".scoring.words": ("surprisal",),
    ".training.train": ("TrainingReport", "train"),
    ".training.trainable": ("Trainable",),
}

__version__ = "0.3.0"

__all__ = [
    "Accuracy",
    "Add",
    "Apply",
    "Candidate",
    "Chat",
    "CheckpointError",
    "Cloze",
    "ClozeWord",
    "Completion",
    "Config",
    "Distribution",
    "Edit",
    "Explorer",
    "GlassformerError",
    "GlassformerWarning",
    "InputError",
    "Logits",
    "Model",
    "Noise",
    "Parameters",
    "Perplexity",
    "Piece",
    "Prompts",
    "Replace",
    "Sae",
    "Scale",
    "Scores",
    "Seq2Seq",
    "Substring",
    "SubwordSurprisal",
    "SuiteAccuracy",
    "Surprisal",
    "Tap",
    "Token",
    "Tokenizer",
    "Trace",
    "Trainable",
    "TrainingReport",
    "Translation",
    "WordSurprisal",
    "Zero",
    "cloze",
    "cloze_file",
    "cloze_table",
    "explore",
    "lens",
    "load",
    "load_sae",
    "load_tokenizer",
    "pairs_file",
    "pairs_table",
    "parameters",
    "perplexity",
    "perplexity_files",
    "show",
    "suite_file",
    "surprisal",
    "surprisal_file",
    "surprisal_table",
    "train",
    "translate",
    "word_vectors",
]
