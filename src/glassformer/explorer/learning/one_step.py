"""Learning on real numbers: one example's loss, one weight's gradient, a step, and the loss after."""

from typing import Any

import numpy as np

from ...core.weights import Floats
from ...display.text import visible
from ...training.learner import Learner
from .run import Run

RATE = 0.02
_UNEMBEDDINGS = ("lm_head.weight", "transformer.wte.weight", "wte.weight")


def one_step(run: Run, step: int) -> dict[str, Any]:
    """Plain gradient descent on the run's example, from a copy of that step's weights."""
    learner = run.learner_at(step)
    *ids, answer = learner.model.reader.tokenizer.encode(run.prompt + run.answer)
    weights, loss = run.kept[step].weights, _loss(learner, ids, answer)
    loss.backward()
    gradients = {n: p.grad for n, p in learner.model.parameters.items() if p.grad is not None}
    table = next(name for name in _UNEMBEDDINGS if name in weights)
    place = answer, int(np.abs(gradients[table][answer]).argmax())

    def loss_with(changed: dict[str, Floats]) -> float:
        return float(_loss(learner.rewound(weights | changed, []), ids, answer).item())

    stepped = {name: weights[name] - RATE * gradient for name, gradient in gradients.items()}
    moved = weights[table].copy()
    moved[place] = stepped[table][place]
    return {
        "prompt": visible(run.prompt),
        "answer": visible(run.answer),
        "loss": float(loss.item()),
        "weight": weights[table][place],
        "gradient": gradients[table][place],
        "rate": RATE,
        "moved": moved[place],
        "loss_after_one": loss_with({table: moved}),
        "loss_after_all": loss_with(stepped),
        "weights": sum(gradient.size for gradient in gradients.values()),
    }


def _loss(learner: Learner, ids: list[int], answer: int) -> Any:
    ops = learner.model.ops
    with ops.recording():
        return ops.cross_entropy(learner.model.logits([ids])[-1:], np.array([answer]))
