"""A model as it travels to a browser: in 8 bits, and then in 16."""

import numpy as np
import pytest

import glassformer as gf
from glassformer.engine.portable import Portable, write_portable

from .. import tiny


def test_every_family_comes_back_roughly_and_then_closely(family_folder, tmp_path):
    model = gf.load(family_folder)
    write_portable(model, tmp_path, tmp_path / "low")
    portable, exact = Portable(tmp_path), model.logits(tiny.IDS[:9])
    rough = np.abs(portable.open().logits(tiny.IDS[:9]) - exact).mean()
    assert 0 < rough < 0.05 * exact.std()

    low = (tmp_path / "low").read_bytes()
    for start in range(0, len(low), 3072):
        portable.add_low_bytes(low[start : start + 3072], start)
    refined = portable.open()
    assert np.abs(refined.logits(tiny.IDS[:9]) - exact).mean() < rough / 50
    assert (refined.name, refined.taps) == (model.name, model.taps)
    for name, values in model.weights.items():
        assert refined.weights[name] == pytest.approx(
            values, abs=1e-4 * float(np.abs(values).max())
        )


def test_the_weights_that_are_shown_are_those_that_are_used(folder, tmp_path):
    write_portable(gf.load(folder), tmp_path, tmp_path / "low")
    model = Portable(tmp_path).open()
    trace, block = model.trace(tiny.IDS[:3]), "blocks.1.mlp"
    by_hand = trace["blocks.1.ln2.out"] @ model.weights[f"{block}.W_in"]
    by_hand += model.weights[f"{block}.b_in"]
    assert by_hand == pytest.approx(trace[f"{block}.pre"], abs=5e-4)
