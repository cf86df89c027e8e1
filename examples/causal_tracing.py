"""Find where a fact is recalled, and rewrite it with a rank-one edit (Meng et al., 2022)."""

import numpy as np

import glassformer as gf

model = gf.load("gpt2")
TEXT, SUBJECT = "{} plays the sport of", "Michael Jordan"
marks = {"subject": gf.Substring(SUBJECT, tokens="all"), "last": SUBJECT, "END": -1}
prompts = gf.Prompts([TEXT.format(SUBJECT)] * 6, marks)
deviation = 3 * model.weights["W_E"].std()


def noise(index: int) -> gf.Edit:
    return gf.Noise("embed", deviation, seed=index, pos="subject")


traced = gf.lens.patch(
    model, prompts, noise, " basketball", "residual", by="mark", metric="prob", bos=True
)
print(f"P(basketball) is {traced.clean:.2f}, and with noise {traced.corrupt:.2f}\n{traced}")

# One MLP is to write, for this subject alone, what brings the stream to a golfer's.
LAYER = 3
post, stream, weight = (
    f"blocks.{LAYER}.{name}" for name in ("mlp.post", "resid_post", "mlp.W_out")
)
own = model.trace(prompts[0], [post, stream], pos="last", bos=True)
change = model.trace("Tiger Woods", stream, pos=-1, bos=True)[stream][0] - own[stream][0]
others = [TEXT.format(name) for name in ("Serena Williams", "Lionel Messi", "Wayne Gretzky")]
usual = np.concatenate([trace[post] for trace in model.trace_many(others, post, bos=True)])
key = own[post][0]
direction = np.linalg.solve(usual.T @ usual + np.eye(len(key)), key)  # what sets this key apart
edited = model.with_weights(
    {weight: model.weights[weight] + np.outer(direction / (direction @ key), change)}
)
for text in (TEXT.format(SUBJECT), TEXT.format("Tom Brady")):
    before, after = (m.next(text, bos=True).top(1)[0].text for m in (model, edited))
    print(f"{text}{before}, and now{after}")
