"""Find the induction circuit: python induction_circuit.py [MODEL], such as a `--task copy` run."""

import sys

import numpy as np

import glassformer as gf

model = gf.load(sys.argv[1] if len(sys.argv) > 1 else "gpt2")
tokens = np.random.default_rng(0).choice(model.tokenizer.vocab_size - 1, 10, False).tolist()
text = tokens * 2  # the token at 15 repeats the one at 5, so what comes next stands at 6

# 1. An induction head attends to the token after the current token's earlier copy.
layer, head, score = gf.lens.head_scores(model, "induction", length=10, bos=False).top(1)[0]
print(f"head {layer}.{head} gives that token {score:.0%} of its attention")
print(f"it raises what it attends to: {gf.lens.head_scores(model, 'copying')[layer, head]:+.2f}")

# 2. It finds that token by its key, which an earlier head wrote.
by_key = gf.lens.attribute_attention(model, text, layer, head, query=15, key=6, bos=False).by_key
writer = next(label for label, _ in by_key.top(99) if label.startswith("head"))
print(f"its key comes most from {writer}")

# 3. Without the heads that attend to the previous token, it no longer knows where to look.
previous = gf.lens.head_scores(model, "previous_token", length=10, bos=False).values[:layer]
heads = np.argwhere(previous > 0.3).tolist()
off = [gf.Zero(f"blocks.{n}.attn.z", head=own) for n, own in heads]
looks = gf.lens.TapValue(f"blocks.{layer}.attn.pattern", head=head, pos=15, key=6)
cut = gf.lens.sweep(model, text, {"off": off}, looks, bos=False)
print(f"without {heads}, its attention falls from {cut.clean:.0%} to {cut['off']:.0%}")
