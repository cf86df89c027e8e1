"""Ways to ask what happened inside a model.

Every result displays itself in a notebook, converts with `np.asarray`, and with the `plot` extra
saves a figure: `result.save("figure.svg")`.
"""

from ..display.grid import Cell as Cell, Grid as Grid
from .attention_scores import (
    AttentionAttribution as AttentionAttribution,
    attribute_attention as attribute_attention,
)
from .attribution import (
    Attribution as Attribution,
    Part as Part,
    Parts as Parts,
    attribute as attribute,
)
from .circuits.circuit import Circuit as Circuit, circuit as circuit
from .circuits.components import Component as Component, Link as Link
from .circuits.computation_graph import Edge as Edge
from .circuits.contrast import Contrast as Contrast, Word as Word
from .circuits.edges import Edges as Edges, edges as edges
from .circuits.explanation import Route as Route
from .circuits.faithfulness import FaithfulnessCurve as FaithfulnessCurve
from .circuits.gradients import (
    Gradients as Gradients,
    attribution_patch as attribution_patch,
    gradients as gradients,
    saliency as saliency,
)
from .circuits.why import Why as Why, why as why
from .features.examples import Passage as Passage, TopExamples as TopExamples
from .features.harvest_files import (
    Activations as Activations,
    harvest as harvest,
    load_harvest as load_harvest,
)
from .features.harvesting import top_examples as top_examples
from .features.saes import variance_explained as variance_explained
from .head_matrices import (
    Composition as Composition,
    composition as composition,
    ov as ov,
    qk as qk,
)
from .heads import Heads as Heads, attention as attention, head_scores as head_scores
from .interventions.means import Means as Means, means as means
from .interventions.patching import patch as patch, path_patch as path_patch
from .interventions.sweep import Sweep as Sweep, sweep as sweep
from .logit_lens import LogitLens as LogitLens, logit_lens as logit_lens
from .nearest import Neighbour as Neighbour, nearest as nearest
from .probes import Loss as Loss, TapValue as TapValue
