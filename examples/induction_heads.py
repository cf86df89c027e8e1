"""Find the heads that let GPT-2 copy from its context, then switch them off."""

import numpy as np

import glassformer as gf

model = gf.load("gpt2")

# An induction head looks at whatever followed the current token the last time it appeared.
heads = gf.lens.head_scores(model, "induction").top(5)
for layer, head, score in heads:
    print(f"head {layer}.{head}: {score:.0%} of its attention")

# Random tokens cannot be predicted, until they repeat.
tokens = np.random.default_rng(1).integers(50_000, size=50).tolist()
without = [gf.Zero(f"blocks.{layer}.attn.z", head=head) for layer, head, _ in heads]
for name, edits in (("whole model", []), ("without them", without)):
    first, second = -model.score(tokens * 2, bos=True, edits=edits).logprobs.reshape(2, 50).mean(1)
    print(f"{name}: {first:.2f} nats a token the first time, {second:.2f} the second")
