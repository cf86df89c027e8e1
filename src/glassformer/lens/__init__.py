"""Ways to ask what happened inside a model.

Every result displays itself in a notebook, converts with `np.asarray`, and with the `plot` extra
saves a figure: `result.save("figure.svg")`.
"""

from ..display.grid import Cell, Grid
from .attribution import Attribution, Part, attribute
from .circuits.circuit import Circuit, circuit
from .circuits.components import Component
from .circuits.computation_graph import Edge
from .circuits.edges import Edges, edges
from .circuits.explanation import Link, Route
from .circuits.faithfulness import FaithfulnessCurve
from .circuits.gradients import Gradients, attribution_patch, gradients, saliency
from .circuits.why import Why, why
from .circuits.words import Word
from .features.examples import Passage, TopExamples
from .features.harvest_files import Activations, harvest, load_harvest
from .features.harvesting import top_examples
from .features.saes import variance_explained
from .head_matrices import ov, qk
from .heads import Heads, attention, head_scores
from .interventions.means import Means, means
from .interventions.patching import patch, path_patch
from .interventions.sweep import Sweep, sweep
from .logit_lens import LogitLens, logit_lens
from .nearest import Neighbour, nearest

__all__ = [
    "Activations",
    "Attribution",
    "Cell",
    "Circuit",
    "Component",
    "Edge",
    "Edges",
    "FaithfulnessCurve",
    "Gradients",
    "Grid",
    "Heads",
    "Link",
    "LogitLens",
    "Means",
    "Neighbour",
    "Part",
    "Passage",
    "Route",
    "Sweep",
    "TopExamples",
    "Why",
    "Word",
    "attention",
    "attribute",
    "attribution_patch",
    "circuit",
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
    "top_examples",
    "variance_explained",
    "why",
]
