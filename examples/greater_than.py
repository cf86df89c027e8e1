"""How GPT-2 knows that a war ends after it begins (Hanna et al., 2023)."""

import glassformer as gf

TEMPLATE = "The {} lasted from the year 17{:02} to the year 17"
NOUNS = ["war", "drought", "voyage", "feud", "reign", "siege", "friendship", "plague"]
YEARS = [12, 23, 34, 45, 56, 67, 73, 82]

clean = [TEMPLATE.format(noun, year) for noun, year in zip(NOUNS, YEARS, strict=True)]
corrupt = [TEMPLATE.format(noun, 1) for noun in NOUNS]  # nearly every year is later than 1701
answers = [
    ({f"{later:02}" for later in range(year + 1, 100)}, {f"{y:02}" for y in range(year + 1)})
    for year in YEARS
]
task = (gf.load("gpt2"), clean, corrupt, answers)
options = {"metric": "prob_difference", "direction": "noise", "through_mlps": False, "pos": -1}

mlps = gf.lens.path_patch(*task, to="logits", over="mlp", **options)
print(f"P(later) - P(not later): {mlps.clean:+.2f} clean, {mlps.corrupt:+.2f} corrupt")
print("MLPs that write the answer:", sorted(layer for layer, _, _ in mlps.top(4)))

heads = gf.lens.path_patch(*task, to=[(layer, "mlp") for layer in (8, 9, 10, 11)], **options)
print("Heads that they read:", ", ".join(f"{n}.{h} ({v:+.2f})" for n, h, v in heads.top(4)))
