"""Why attention: a tiny model learns to translate, where a word's partner lies far away.

In German a separable verb splits, and its particle goes to the end: "get up" is "stehe ... auf". The
model is trained twice, once with dot-product scores, and once with the additive scores of Bahdanau
et al. (2014). Needs the torch and plot extras. Usage: python why_attention.py [STEPS]
"""

import random
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import torch

import glassformer as gf

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 800
VERBS = {"get": "stehe", "go": "gehe", "come": "komme", "look": "sehe", "drive": "fahre"}
PARTICLES = {"up": "auf", "out": "aus", "back": "zurück", "away": "weg", "along": "mit"}
ADVERBS = {"today": "heute", "often": "oft", "early": "früh", "gladly": "gern", "alone": "allein"}
ADVERBS |= {"again": "wieder", "slowly": "langsam", "here": "hier", "now": "jetzt", "also": "auch"}
HEADS, D_HEAD = 4, 16


def sentence(dice: random.Random) -> str:
    verb, particle = dice.choice(list(VERBS)), dice.choice(list(PARTICLES))
    adverbs = dice.sample(list(ADVERBS), dice.randint(2, 5))
    german = [VERBS[verb], *map(ADVERBS.get, adverbs), PARTICLES[particle]]
    return " ".join(["", "I", verb, particle, *adverbs, "=", "ich", *german, "."])


def additive_scores() -> tuple[list[gf.Edit], list[torch.Tensor]]:
    """score = v . tanh(q + k). The maps that make q and k are Bahdanau's W and U."""
    v = torch.randn(HEADS, D_HEAD).div(D_HEAD**0.5).requires_grad_()

    def score(_, q, k):
        return torch.einsum("qkhd,hd->hqk", torch.tanh(q[:, None] + k[None]), v)

    return [gf.Apply("*.attn.scores", score, reads=["attn.q", "attn.k"])], [v]


def german_part(model: gf.Trainable, texts: list[str], edits: list[gf.Edit]):
    """For each text, the logits that predict its German words, and those words."""
    ids = [model.tokenizer.encode(text) for text in texts]
    for text, own, logits in zip(texts, ids, model.logits(ids, edits=edits), strict=True):
        start = text.split().index("=")
        yield logits[start:-1], torch.tensor(own[start + 1 :])


def learn(model: gf.Trainable, texts: list[str], edits: list[gf.Edit], more: list[torch.Tensor]):
    optimizer = torch.optim.AdamW([*model.parameters.values(), *more], 3e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=STEPS)
    dice = random.Random(1)
    for _ in range(STEPS):
        logits, targets = zip(*german_part(model, dice.sample(texts, 16), edits), strict=True)
        torch.nn.functional.cross_entropy(torch.cat(logits), torch.cat(targets)).backward()
        torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def draw(axes, title: str, model: gf.Trainable, text: str, edits: list[gf.Edit]) -> None:
    """Each German word beside the English ones, by the most weight that any head gives them."""
    patterns, words = [], text.split()
    keep = gf.Apply("*.attn.pattern", lambda pattern: patterns.append(pattern) or pattern)
    model.logits([text], edits=[*edits, keep])
    start = words.index("=")
    axes.imshow(torch.cat(patterns).amax(0)[start:-1, :start], cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(start), words[:start], rotation=45, ha="right")
    axes.set_yticks(range(len(words) - start - 1), words[start + 1 :])
    axes.set(title=title, xlabel="it looks at", ylabel="about to write")


torch.manual_seed(0)
dice = random.Random(0)
texts = list(dict.fromkeys(sentence(dice) for _ in range(6000)))
held_out, training = texts[:300], texts[300:]
figure, panels = plt.subplots(1, 2, figsize=(9, 5), layout="constrained")

with tempfile.TemporaryDirectory() as folder:
    # No steps: only a vocabulary in which each word is a token, and GPT-2's initial weights.
    Path(folder, "text.txt").write_text("".join(training), encoding="utf-8")
    shape = {"n_layers": 2, "n_heads": HEADS, "d_model": HEADS * D_HEAD, "context": 24}
    gf.train(Path(folder, "text.txt"), Path(folder, "model"), steps=0, tokenizer="bpe", **shape)
    kinds = {"Dot-product": ([], []), "Additive": additive_scores()}
    for axes, (name, (edits, more)) in zip(panels, kinds.items(), strict=True):
        model = gf.Trainable(Path(folder, "model"))
        learn(model, training, edits, more)
        with torch.no_grad():
            pairs = german_part(model, held_out, edits)
            right = sum(torch.equal(logits.argmax(-1), targets) for logits, targets in pairs)
            title = f"{name} scores: {right / len(held_out):.1%} right"
            draw(axes, title, model, max(held_out, key=len), edits)
        print(f"{title}, of {len(held_out)} held-out sentences")

figure.savefig("why_attention.png", dpi=130)
print("The alignments are in why_attention.png.")
