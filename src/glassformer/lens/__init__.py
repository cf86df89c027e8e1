"""Ways to ask what happened inside a model.

Every result displays itself in a notebook, converts with `np.asarray`, and with the `plot` extra
saves a figure: `result.save("figure.svg")`.
"""

from .attribution import Attribution, Part, attribute
from .circuit import Circuit, Edge
from .components import Component
from .edges import Edges, edges
from .examples import Passage, TopExamples
from .gradients import Gradients, attribution_patch, gradients, saliency
from .grid import Cell, Grid
from .harvest_files import Activations, harvest, load_harvest
from .harvesting import top_examples
from .head_matrices import ov, qk
from .heads import Heads, attention, head_scores
from .logit_lens import LogitLens, logit_lens
from .means import Means, means
from .nearest import Neighbour, nearest
from .patching import patch, path_patch
from .saes import variance_explained
from .surprisal import TokenSurprisal, token_surprisal
from .sweep import Sweep, sweep
from .why import Link, Why, why

__all__ = [
    "Activations",
    "Attribution",
    "Cell",
    "Circuit",
    "Component",
    "Edge",
    "Edges",
    "Gradients",
    "Grid",
    "Heads",
    "Link",
    "LogitLens",
    "Means",
    "Neighbour",
    "Part",
    "Passage",
    "Sweep",
    "TokenSurprisal",
    "TopExamples",
    "Why",
    "attention",
    "attribute",
    "attribution_patch",
    "edges",
    "gradients",
    "harvest",
    "head_scores",
    "load_harvest",
    "logit_lens",
    "means",
    "nearest",
    "ov",
    "patch",
    "path_patch",
    "qk",
    "saliency",
    "sweep",
    "token_surprisal",
    "top_examples",
    "variance_explained",
    "why",
]
