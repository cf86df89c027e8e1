"""Learn a steering vector by gradient descent: one that makes GPT-2 talk about the sea."""

import numpy as np

import glassformer as gf

TEXTS = [
    "Yesterday I went to the beach and swam in the sea.",
    "My favourite thing is the sound of the waves on the shore.",
    "She works on a fishing boat, far out on the ocean.",
    "We talked about the tide, the coral and the whales.",
]

student = gf.Trainable("gpt2", backend="native", frozen=True)
vector = student.parameter(np.zeros(student.config.d_model))
steer = gf.Add("blocks.6.resid_pre", vector, pos=slice(1, None))  # not the start token
optimizer = gf.AdamW([vector], learning_rate=0.2)
for step in range(16):
    loss = student.loss(TEXTS, edits=steer, bos=True)
    loss.backward()
    optimizer.step()
    if step % 5 == 0:
        print(f"step {step}: loss {loss.item():.2f}")

model = gf.load("gpt2")
for edits in ([], [steer]):
    options = {"max_tokens": 20, "temperature": 0, "bos": True}
    print(repr(model.generate("This morning he looked at", edits=edits, **options).text))
