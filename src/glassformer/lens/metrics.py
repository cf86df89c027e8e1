"""Numbers made from one position's logits. They use only ops, so gradients flow through them."""

from collections.abc import Callable
from typing import TypeAlias

from ..core.ops import Array, Ops

# From the ops, the logits [vocab], and the ids of the right and the wrong answer.
OpsMetric: TypeAlias = Callable[[Ops, Array, int, int], Array]


METRICS: dict[str, OpsMetric] = {
    "logit_difference": lambda ops, logits, right, wrong: logits[right] - logits[wrong],
    "logit": lambda ops, logits, right, wrong: logits[right],
    "logprob": lambda ops, logits, right, wrong: ops.log_softmax(logits)[right],
    "prob": lambda ops, logits, right, wrong: ops.softmax(logits)[right],
}
NEED_ONLY_THE_ANSWERS = ("logit_difference", "logit")
