"""Ways to ask what happened inside a model.

Every result displays itself in a notebook, converts with `np.asarray`, and with the `plot` extra
saves a figure: `result.save("figure.svg")`.
"""

from .attribution import Attribution, Part, attribute
from .gradients import Gradients, attribution_patch, gradients, saliency
from .grid import Cell, Grid
from .heads import attention, head_scores
from .logit_lens import LogitLens, logit_lens
from .nearest import Neighbour, nearest
from .patching import patch, path_patch
from .surprisal import TokenSurprisal, token_surprisal
from .sweep import Sweep

__all__ = [
    "Attribution",
    "Cell",
    "Gradients",
    "Grid",
    "LogitLens",
    "Neighbour",
    "Part",
    "Sweep",
    "TokenSurprisal",
    "attention",
    "attribute",
    "attribution_patch",
    "gradients",
    "head_scores",
    "logit_lens",
    "nearest",
    "patch",
    "path_patch",
    "saliency",
    "token_surprisal",
]
