"""A model in 8 bits, as it travels to a browser."""

import numpy as np
import pytest

import glassformer as gf
from glassformer.backends import open_backend
from glassformer.engine.portable import open_portable, write_portable

from .. import tiny


def test_every_family_comes_back_with_its_weights_rounded(family_folder, tmp_path):
    model = gf.load(family_folder)
    write_portable(model, tmp_path)
    rounded = open_portable(tmp_path, open_backend())
    exact, found = model.logits(tiny.IDS[:9]), rounded.logits(tiny.IDS[:9])
    assert 0 < np.abs(found - exact).mean() < 0.05 * exact.std()
    assert (rounded.name, rounded.taps) == (model.name, model.taps)


def test_the_weights_that_are_shown_are_those_that_are_used(folder, tmp_path):
    write_portable(gf.load(folder), tmp_path)
    model = open_portable(tmp_path, open_backend())
    trace, block = model.trace(tiny.IDS[:3]), "blocks.1.mlp"
    by_hand = trace["blocks.1.ln2.out"] @ model.weights[f"{block}.W_in"]
    by_hand += model.weights[f"{block}.b_in"]
    assert by_hand == pytest.approx(trace[f"{block}.pre"], abs=1e-5)
