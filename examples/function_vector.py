"""A function vector (Todd et al., 2024): the heads that carry a task, summed into one edit."""

import numpy as np

import glassformer as gf

model, rng = gf.load("gpt2"), np.random.default_rng(0)
pairs = "France:Paris Italy:Rome Spain:Madrid Japan:Tokyo Russia:Moscow China:Beijing Egypt:Cairo"
countries, cities = np.array([p.split(":") for p in f"{pairs} Germany:Berlin".split()]).T
clean, shuffled, answers = [], [], []
for *shots, query in (rng.permutation(8)[:6] for _ in range(12)):
    for prompts, labels in ((clean, cities[shots]), (shuffled, rng.permutation(countries[shots]))):
        lines = [f" {a}: {b}\n" for a, b in zip(countries[shots], labels, strict=True)]
        prompts.append(f"{''.join(lines)} {countries[query]}:")
    answers.append(f" {cities[query]}")

task = gf.lens.means(model, clean, ["*.attn.z", "*.attn.result"], pos=-1, bos=True)[0]
taps = {(n, head): f"blocks.{n}.attn.z" for n in range(12) for head in range(12)}
cells = {at: [gf.Replace(tap, task[tap], pos=-1, head=at[1])] for at, tap in taps.items()}
found = gf.lens.sweep(model, shuffled, cells, answers=answers, metric="logprob", bos=True)
heads = sorted(cells, key=lambda at: -found[at])[:10]
vector = sum(task[f"blocks.{n}.attn.result"][0, head] for n, head in heads)

for prompt in (" Poland:", " Greece:", " Norway:", " Thailand:"):  # none is among the examples
    runs = ([], [gf.Add("blocks.8.resid_pre", 2 * vector, pos=-1)])
    print(prompt, *(repr(model.next(prompt, edits=e, bos=True).top(1)[0].text) for e in runs))
