"""A linear probe: at which depth can a noun's number be read three words later?

It needs scikit-learn. The probe is tested on nouns that it has not seen, and beside a control with
shuffled labels (Hewitt and Liang, 2019), which shows what it could learn from any vectors at all.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import glassformer as gf

NOUNS = "key dog pilot teacher book lamp farmer river car singer chair bird judge road cake boat"
PLACES = ["near the house", "behind the wall", "from the town", "beside the door"]

model = gf.load("gpt2")
items = [(n, end, place) for n in NOUNS.split() for end in ("", "s") for place in PLACES]
texts = [f"The {noun}{ending} {place}" for noun, ending, place in items]
nouns = [noun for noun, _, _ in items]
is_plural = np.array([ending == "s" for _, ending, _ in items])
shuffled = np.random.default_rng(0).permutation(is_plural)

probe = make_pipeline(StandardScaler(), LogisticRegression(solver="liblinear"))
for layer in (0, 1, 4, 8, 11):
    tap = f"blocks.{layer}.resid_pre"
    last_words = np.array([words[-1] for words in gf.word_vectors(model, texts, tap)])
    real, control = (
        cross_val_score(probe, last_words, labels, groups=nouns, cv=GroupKFold(4)).mean()
        for labels in (is_plural, shuffled)
    )
    print(f"{tap:20} accuracy {real:4.0%}, control {control:4.0%}")
