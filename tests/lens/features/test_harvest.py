import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import glassformer as gf

from ...conftest import command, load

TAP = "blocks.1.mlp.post"
TEXTS = ["The quick brown fox jumps over a lazy dog", "", "Pack my box with five dozen jugs"]


def windows(model):
    """Each window's document, first position and values, by plain traces."""
    for document, text in enumerate(TEXTS):
        ids = model.tokenizer.encode(text)
        for start in range(0, len(ids), 7):
            yield document, start, model.trace(ids[start : start + 7], TAP, bos=True)[TAP][1:]


def test_top_examples_are_the_strongest_windows(model, tmp_path):
    gf.lens.top_examples(model, iter(TEXTS), TAP, 3, window=8).save(tmp_path / "top")
    examples, plain = gf.lens.load_harvest(tmp_path / "top"), list(windows(model))
    for unit in range(0, len(examples), 9):
        peaks = [(v[:, unit].max(), d, start + v[:, unit].argmax()) for d, start, v in plain]
        found = [(p.value, p.document, p.position) for p in examples[unit]]
        assert_allclose([value for value, *_ in found], np.sort(peaks, 0)[:-4:-1, 0], atol=1e-4)
        assert all(pytest.approx(passage, abs=1e-4) in peaks for passage in found)
        for passage in examples[unit]:
            assert (
                passage.token
                == model.tokenizer.tokens(TEXTS[passage.document])[passage.position].text
            )
            assert passage.text in TEXTS[passage.document]
    assert_allclose(
        examples.frequency, (np.concatenate([v for *_, v in plain]) > 0).mean(0), atol=0.02
    )
    assert len(examples.to_frame()) == 3 * len(examples)


def test_only_what_reaches_the_tap_matters(folder):
    later = [gf.Replace("blocks.2.resid_pre", np.inf)]
    assert gf.lens.top_examples(load(folder), "abc", TAP, edits=later)[0]
    with pytest.raises(gf.InputError, match="not finite"):
        gf.lens.top_examples(load(folder), "abc", "blocks.2.mlp.post", edits=later)


def test_the_command_keeps_all_activations(folder, tmp_path):
    corpus = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS).encode()
    output = tmp_path / "all.safetensors"
    flags = ["--tap", TAP, "--all", "--window", 8, "-o", output, "-m", folder]
    assert command("harvest", "-", *flags, stdin=corpus).returncode == 0
    kept, plain = gf.lens.load_harvest(output), list(windows(load(folder)))
    assert_allclose(kept.values, np.concatenate([values for *_, values in plain]), atol=1e-5)
    assert_allclose(load_file(output)["values"], kept.values)
    assert kept.ids[kept.documents == 2].tolist() == load(folder).tokenizer.encode(TEXTS[2])


@pytest.mark.parametrize("k", [3, None])
def test_a_failure_leaves_the_old_file(folder, tmp_path, k):
    (tmp_path / "in.txt").write_text("abc")
    (tmp_path / "out").write_text("old")
    edits = [gf.Apply(TAP, lambda x: 1 / 0)]
    with pytest.raises(ZeroDivisionError):
        gf.lens.harvest(load(folder), tmp_path / "in.txt", TAP, tmp_path / "out", k, edits=edits)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "in.txt": "abc",
        "out": "old",
    }


@pytest.mark.parametrize("damage", [{"texts": {}}, {"texts": 3}, {"tap": None}, {"version": "1"}])
def test_a_damaged_harvest(folder, tmp_path, damage):
    gf.lens.top_examples(gf.load(folder), "in the hall", "blocks.0.mlp.post").save(tmp_path / "a")
    with safe_open(tmp_path / "a", "numpy") as file:
        ((key, text),) = file.metadata().items()
    save_file(
        load_file(tmp_path / "a"), tmp_path / "b", {key: json.dumps(json.loads(text) | damage)}
    )
    with pytest.raises(gf.InputError, match="damaged"):
        gf.lens.load_harvest(tmp_path / "b")


def test_exact_csv_keeps_an_apostrophe(folder, tmp_path):
    (tmp_path / "in.csv").write_text("text\n'=a\n")
    flags = ["--tap", TAP, "--all", "-o", tmp_path / "out", "-m", folder]
    assert "--exact-csv keeps it" in command("harvest", tmp_path / "in.csv", *flags).stderr
    assert command("harvest", tmp_path / "in.csv", *flags, "--exact-csv").returncode == 0
    ids = gf.lens.load_harvest(tmp_path / "out").ids
    assert load(folder).tokenizer.decode(ids) == "'=a"


def test_a_flag_that_would_do_nothing_is_refused(folder, tmp_path):
    flags = ["--tap", TAP, "-o", tmp_path / "out", "--sae-scaling-factor", 2]
    assert "goes with --sae" in command("harvest", "-", *flags, "-m", folder, stdin=b"a").stderr
    assert "goes with --vectors" in command("surprisal", "a", "--pool", "last", "-m", folder).stderr
