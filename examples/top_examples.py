"""What a neuron responds to, and what it says: python top_examples.py wikitext2-test.txt"""

import sys
from itertools import islice

import glassformer as gf

LAYER, PARAGRAPHS = 3, 80

model = gf.load("gpt2")
with open(sys.argv[1], encoding="utf-8") as file:  # noqa: PTH123
    paragraphs = islice((line.strip() for line in file if len(line) > 200), PARAGRAPHS)
    examples = gf.lens.top_examples(model, paragraphs, f"blocks.{LAYER}.mlp.post", k=5)

# The neuron whose fifth strongest passage is strongest.
neuron = int(examples.values[:, -1].argmax())
print(examples)
print(f"Neuron {LAYER}.{neuron} is active at {examples.frequency[neuron]:.1%} of tokens:")
print(examples[neuron])

direction = model.weights[f"blocks.{LAYER}.mlp.W_out"][neuron]
print("It promotes", [token.text for token in model.unembed(direction, linear=True).top(5)])
