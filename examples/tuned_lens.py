"""Learn one layer of a tuned lens (Belrose et al., 2023), on text that GPT-2 writes itself.

An affine map of the residual stream is fitted so that it reads out as the final prediction does.
"""

import numpy as np

import glassformer as gf

LAYER, STEPS, ROWS = 6, 60, 96
model, student = gf.load("gpt2"), gf.Trainable("gpt2", backend="native", frozen=True)
early, late = f"blocks.{LAYER}.resid_pre", "blocks.11.resid_post"
texts = model.generate_many([""] * 64, max_tokens=48, seed=0, ignore_eos=True, taps=[early, late])
x, y = (np.concatenate([text.trace[tap][1:] for text in texts]) for tap in (early, late))

width = model.config.d_model
matrix, bias = student.parameter(np.eye(width)), student.parameter(np.zeros(width))


def divergence(rows: np.ndarray):
    """KL divergence from the model's own prediction to the lens's, in nats a token."""
    wanted = student.unembed(y[rows]).log_softmax().numpy()
    read = student.unembed(x[rows] @ matrix + bias).log_softmax()
    return (np.exp(wanted) * (wanted - read)).sum() / len(rows)


held_out, random = np.arange(4 * ROWS), np.random.default_rng(0)
print(f"logit lens: {divergence(held_out).item():.2f} nats from the final prediction")
optimizer = gf.AdamW([matrix, bias], learning_rate=1e-3)
for _ in range(STEPS):
    divergence(random.integers(len(held_out) + 48, len(x), ROWS)).backward()
    optimizer.step()
print(f"tuned lens: {divergence(held_out).item():.2f} nats")

translators = [(matrix, bias) if n == LAYER else None for n in range(model.config.n_layers)]
print(gf.lens.logit_lens(model, "The Eiffel Tower is in the city of", translators=translators))
