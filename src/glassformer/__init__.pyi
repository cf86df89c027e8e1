# The public names. lazy_loader reads this file, and imports each on first use.
from . import lens as lens
from .core.config import Config as Config
from .core.edits import (
    Add as Add,
    Apply as Apply,
    Edit as Edit,
    Noise as Noise,
    Replace as Replace,
    Scale as Scale,
    Without as Without,
    Zero as Zero,
)
from .core.taps import Tap as Tap
from .engine.chat import Chat as Chat
from .engine.loading import load as load, load_tokenizer as load_tokenizer
from .engine.model import Model as Model
from .engine.parameters import Parameters as Parameters, parameters as parameters
from .engine.prompts.marked import Prompts as Prompts, Substring as Substring
from .engine.prompts.reader import Seq2Seq as Seq2Seq
from .engine.results import (
    Candidate as Candidate,
    Completion as Completion,
    Distribution as Distribution,
    Logits as Logits,
    Piece as Piece,
    Scores as Scores,
)
from .engine.sae.autoencoder import Sae as Sae
from .engine.sae.loading import load_sae as load_sae
from .engine.traces.trace import Trace as Trace
from .explorer.notebook import Explorer as Explorer, explore as explore
from .lens.coloured_text import show as show
from .scoring.cloze import cloze as cloze, cloze_file as cloze_file, cloze_table as cloze_table
from .scoring.pairs import pairs_file as pairs_file, pairs_table as pairs_table
from .scoring.perplexity.evaluation import (
    perplexity as perplexity,
    perplexity_files as perplexity_files,
)
from .scoring.results import (
    Accuracy as Accuracy,
    Cloze as Cloze,
    ClozeWord as ClozeWord,
    Perplexity as Perplexity,
    SubwordSurprisal as SubwordSurprisal,
    SuiteAccuracy as SuiteAccuracy,
    Surprisal as Surprisal,
    WordSurprisal as WordSurprisal,
)
from .scoring.suites.evaluation import suite_file as suite_file
from .scoring.table_surprisal import (
    surprisal_file as surprisal_file,
    surprisal_table as surprisal_table,
)
from .scoring.vectors import word_vectors as word_vectors
from .scoring.words import surprisal as surprisal
from .support.errors import (
    CheckpointError as CheckpointError,
    GlassformerError as GlassformerError,
    GlassformerWarning as GlassformerWarning,
    InputError as InputError,
)
from .tokenizers.tokenizer import Token as Token, Tokenizer as Tokenizer
from .training.optimizer import AdamW as AdamW
from .training.train import TrainingReport as TrainingReport, train as train
from .training.trainable import Trainable as Trainable
from .training.trainer import Trainer as Trainer
from .translation.translator import Translation as Translation, translate as translate

__version__: str
