"""The indirect-object circuit of Wang et al. (2022) over templates of three lengths."""

import glassformer as gf

TEMPLATES = [
    "When {} and {} went to the shops, {} gave the bag to",
    "Then, {} and {} had a long argument, and afterwards {} said to",
    "Friends {} and {} found a bone at the park. {} gave it to",
]
NAMES = ["Mary", "John", "Tom", "Anna", "Paul", "Kate"]
CIRCUIT = {0: [1, 10], 2: [2], 3: [0], 4: [11], 5: [5, 8, 9], 6: [9], 7: [3, 9], 8: [6, 10]}
CIRCUIT |= {9: [0, 6, 7, 9], 10: [0, 1, 2, 6, 7, 10], 11: [2, 9, 10]}
CASES = [(t, NAMES[i], NAMES[i - 1], NAMES[i - 2], i % 2) for t in TEMPLATES for i in range(6)]

texts = [t.format(*((io, s) if first else (s, io)), s) for t, io, s, _, first in CASES]
second = [gf.Substring(s, occurrence=1) for _, _, s, _, _ in CASES]
prompts = gf.Prompts(texts, marks={"S2": second, "END": -1})
answers = [(f" {io}", f" {s}") for _, io, s, _, _ in CASES]

model = gf.load("gpt2")
three_names = [t.format(a, b, c) for t, a, b, c, _ in CASES]
means = gf.lens.means(model, three_names, "*.attn.z", [t for t, *_ in CASES], bos=True)
sweep = gf.lens.patch(model, prompts, means, answers, pos="END", direction="noise", bos=True)
print("Mean ablation at END:", ", ".join(f"{n}.{h} ({v:+.2f})" for n, h, v in sweep.top(5)))


def all_but(circuit: dict[int, list[int]]):
    rest = {
        f"blocks.{n}.attn.z": [h for h in range(12) if h not in circuit.get(n, [])]
        for n in range(12)
    }
    return lambda i: [gf.Replace(z, means[i][z], head=heads) for z, heads in rest.items()]


cells = {"circuit": all_but(CIRCUIT), "no head": all_but({})}
kept = gf.lens.sweep(model, prompts, cells, answers=answers, bos=True)
print(f"Logit difference {kept.clean:.2f}; with no head {kept['no head']:.2f}")
print(f"Faithfulness of the 26 heads: {kept['circuit'] / kept.clean:.0%}")
