"""Steer GPT-2 by adding the difference between two kinds of text to its residual stream."""

import numpy as np

import glassformer as gf

model, tap = gf.load("gpt2"), "blocks.6.resid_pre"


def mean_activation(texts: list[str]) -> np.ndarray:
    traces = model.trace_many(texts, tap, bos=True)
    return np.mean([trace[tap][-1] for trace in traces], axis=0)


frames = ["I was thinking about the", "She told me all about the", "It is a story about the"]
sea = [f"{frame} {word}" for frame in frames for word in ("ocean", "sea", "beach", "waves")]
other = [f"{frame} {word}" for frame in frames for word in ("office", "law", "film", "money")]
vector = mean_activation(sea) - mean_activation(other)

for strength in (0, 0.5, 1):
    steer = gf.Add(tap, strength * vector, pos=slice(1, None))  # not the start token
    options = {"max_tokens": 24, "top_k": 20, "seed": 3, "bos": True}
    print(strength, repr(model.generate("Yesterday I went to", edits=[steer], **options).text))
