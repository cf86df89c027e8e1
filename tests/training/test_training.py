import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import glassformer as gf

from .. import reference
from ..conftest import BACKENDS, command, log_softmax, posix, python, wait_for_lines

SMALL = {"n_layers": 2, "n_heads": 2, "d_model": 32, "context": 16, "batch_size": 6}
FLAGS = ["--layers", 2, "--heads", 2, "--width", 32, "--context", 16, "--batch-size", 6]  # as SMALL


@pytest.fixture
def text(tmp_path):
    lines = (
        f"the {animal} sat in the café , {n % 7} times\n"
        for n in range(90)
        for animal in ("cat", "owl")
    )
    (tmp_path / "text.txt").write_text("".join(lines), encoding="utf-8")
    return tmp_path / "text.txt"


def weights(folder):
    return load_file(folder / "model.safetensors")


def column(folder, name):
    with (folder / "loss.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


@pytest.mark.slow
def test_the_default_preset_learns_in_200_steps(text, tmp_path):
    out = tmp_path / "out"
    result = command("train", text, "--out", out, "--steps", 200, "--keep-every", 100, "--json")
    assert json.loads(result.stdout)["held_out_loss"] < 0.3 < 2.5 < column(out, "held_out_loss")[0]
    assert "sat in the café" in result.stderr
    assert " ".join(sorted(path.name for path in out.iterdir())) == (
        "config.json loss.csv loss.svg model.safetensors step-0 step-100 step-200 tokenizer.json "
        "tokenizer_config.json training.json"
    )
    assert ElementTree.parse(out / "loss.svg").getroot().tag.endswith("svg")
    assert "held out" in (out / "loss.svg").read_text(encoding="utf-8")
    assert gf.load(out).generate("the owl sat", temperature=0, max_tokens=12).text == " in the café"
    assert gf.load(out / "step-0").score("the owl sat").perplexity > 15
    with pytest.warns(gf.GlassformerWarning, match="no token for 'X'"):
        assert [token.start for token in gf.load(out).tokenizer.tokens("aXXt")] == [0, 3]
    rates = column(out, "learning_rate")
    assert (rates[0], rates[19], rates[-1]) == pytest.approx((1.5e-4, 3e-3, 3e-4))
    deviations = [
        weights(out / "step-0")[f"transformer.h.0.mlp.{name}.weight"].std()
        for name in ("c_fc", "c_proj")
    ]
    assert deviations == pytest.approx([0.02, 0.02 / 8**0.5], rel=0.02)


@pytest.mark.torch
@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_on_each_device(text, tmp_path, device, precision):
    last = gf.train(
        text,
        tmp_path / "out",
        steps=60,
        dropout=0.1,
        backend="torch",
        device=device,
        precision=precision,
        **SMALL,
    )
    assert last.held_out_loss < 0.7 * column(tmp_path / "out", "held_out_loss")[0]


def test_the_held_out_loss_covers_the_whole_last_tenth(text, tmp_path):
    last, model = (
        gf.train(text, tmp_path / "out", steps=5, dropout=0.5, **SMALL),
        gf.load(tmp_path / "out"),
    )
    whole = text.read_text(encoding="utf-8")
    expected = gf.perplexity(model, whole[int(0.9 * len(whole)) :], stride=16).perplexity
    assert np.exp(last.held_out_loss) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("backend", [BACKENDS[0], BACKENDS[2]])
def test_a_killed_run_ends_with_the_same_weights(text, tmp_path, backend):
    flags = [
        *FLAGS,
        *("--backend", backend),
        "--steps",
        300,
        "--checkpoint-every",
        20,
        "--dropout",
        0.1,
        "--threads",
        1,
        "--device",
        "cpu",
    ]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert command("train", text, "--out", whole, *flags).returncode == 0
    arguments = [sys.executable, "-m", "glassformer", "train", text, "--out", broken, *flags]
    with subprocess.Popen(list(map(str, arguments))) as process:
        wait_for_lines(broken / "loss.csv", 40)
        process.kill()
    assert json.loads((broken / "training.json").read_text())["step"] < 300
    assert "Go on with --resume" in command("train", text, "--out", broken, *flags).stderr
    assert (
        "has steps 300, not 9" in command("train", "--out", broken, "--resume", "--steps", 9).stderr
    )
    assert "other text" in command("train", __file__, "--out", broken, "--resume").stderr
    for _ in range(2):  # the second time, there is nothing left to do
        assert command("train", text, "--out", broken, *flags, "--resume").returncode == 0
        for name in ("model.safetensors", "loss.csv"):
            assert (broken / name).read_bytes() == (whole / name).read_bytes()


def test_a_version_1_checkpoint_resumes(tmp_path):
    shutil.copytree(reference.RECORDED / "training-v1", tmp_path / "checkpoint")
    tokens = (tmp_path / "checkpoint/tokens.bin").read_bytes()
    (tmp_path / "checkpoint/tokens.bin").write_bytes(tokens[:100])
    with pytest.raises(gf.InputError, match="has 50 of 72 tokens"):
        gf.train([], tmp_path, resume=True)
    (tmp_path / "checkpoint/tokens.bin").write_bytes(tokens)
    assert gf.train([], tmp_path, resume=True).step == 4
    assert len(column(tmp_path, "loss")) == 4


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_version_2_checkpoint_goes_on_as_it_would_have(tmp_path, backend):
    recorded = reference.RECORDED / "training-v2"
    shutil.copytree(recorded / "checkpoint", tmp_path / "checkpoint")
    gf.train([], tmp_path, resume=True, backend=backend, device="cpu")
    assert_allclose(column(tmp_path, "loss"), column(recorded, "loss"), atol=2e-5)


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_threads_change_no_bit(text, tmp_path, dropout):
    for threads in (1, 2, 5):
        options = {"d_model": 64, "n_layers": 1, "steps": 3, "dropout": dropout, "threads": threads}
        gf.train(text, tmp_path / str(threads), device="cpu", **options)
    assert contents(tmp_path / "1") == contents(tmp_path / "2") == contents(tmp_path / "5")


@posix
def test_a_full_disk_loses_no_checkpoint(text, tmp_path):
    import resource

    options = {"steps": 6, "checkpoint_every": 2, "device": "cpu", **SMALL}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(progress):
        if progress.step == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))

    try:
        with pytest.raises(gf.InputError, match="Cannot write"):
            gf.train(text, tmp_path / "full", report=fill_the_disk, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert np.isfinite(gf.load(tmp_path / "full").logits("the")).all()
    gf.train([], tmp_path / "full", resume=True, device="cpu")
    gf.train(text, tmp_path / "whole", **options)
    assert contents(tmp_path / "full") == contents(tmp_path / "whole")


def test_a_trainer_is_the_same_run_without_files(text, tmp_path):
    gf.train(text, tmp_path / "out", steps=4, device="cpu", **SMALL)
    trainer = gf.Trainer(text.read_text(encoding="utf-8"), steps=4, **SMALL)
    assert [trainer.step() for _ in range(4)] == pytest.approx(
        column(tmp_path / "out", "loss"), rel=1e-5
    )
    assert trainer.evaluate().loss == pytest.approx(
        column(tmp_path / "out", "held_out_loss")[-1], rel=1e-5
    )
    trainer.save(tmp_path / "saved")
    assert contents(tmp_path / "saved").items() <= contents(tmp_path / "out").items()
    assert (
        trainer.to_model().logits("the café") == gf.load(tmp_path / "out").logits("the café")
    ).all()
    with pytest.raises(gf.InputError, match="all its 4 steps"):
        trainer.step()


def test_nothing_imports_torch(text, tmp_path):
    script = f"""
import sys
sys.modules["torch"] = sys.modules["matplotlib"] = None
import glassformer as gf
gf.train([], {str(tmp_path / "out")!r}, task="sort", steps=2)
student = gf.Trainable({str(tmp_path / "out")!r})
student.loss(["12=12"]).backward()
print(gf.AdamW(student.parameters).step() > 0)"""
    result = python("-c", script)
    assert result.stdout == "True\n", result.stderr


@pytest.mark.torch
def test_processes_and_accumulation_change_nothing(text, tmp_path):
    """Nor does the backend: the first two runs are native, and the third is on torch."""
    gf.train(text, tmp_path / "one", steps=20, device="cpu", **SMALL)
    gf.train(text, tmp_path / "parts", steps=20, device="cpu", accumulate=4, **SMALL)
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    flags = [*FLAGS, "--steps", 20, "--accumulate", 2, "--device", "cpu"]
    result = python(
        *torchrun, "-m", "glassformer", "train", text, "--out", tmp_path / "two", *flags
    )
    assert result.stdout.count("Step 20 of 20") == 1, result.stderr
    for other in (tmp_path / "parts", tmp_path / "two"):
        for name in ("loss", "held_out_loss"):
            assert_allclose(column(other, name), column(tmp_path / "one", name), atol=2e-5)
        differences = {
            name: np.abs(w - weights(other)[name]).max()
            for name, w in weights(tmp_path / "one").items()
        }
        print(f"{other.name}: weights differ by {max(differences.values()):.1e}")
        assert max(differences.values()) < 1e-4


@pytest.mark.slow
def test_fine_tuning_any_family(family_folder, text, tmp_path):
    out = tmp_path / "out"
    gf.train(text, out, start_from=family_folder, steps=30, learning_rate=3e-3)
    before, after = (gf.load(folder) for folder in (family_folder, out))
    assert after.score("the cat sat in the").total > before.score("the cat sat in the").total + 10
    assert weights(out).keys() == weights(family_folder).keys()
    assert after.chat_prompt([{"role": "user", "content": "a"}])
    with pytest.raises(gf.InputError, match="replace its own input"):
        gf.train(text, out, start_from=out, overwrite=True)
    damaged = shutil.copytree(out, tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(gf.CheckpointError, match="damaged"):
        gf.train(text, out, start_from=damaged, overwrite=True)
    with pytest.raises(gf.InputError, match="replace its own input"):
        gf.train(shutil.copy(text, out / "loss.csv"), out, overwrite=True)
    assert weights(out)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (" \n", {}, "corpus is empty"),
        ("too short", {}, "too short: 9 tokens"),
        ("a" * 999, {"d_model": 30}, "does not divide into 4 heads"),
        ("a" * 999, {"accumulate": 13}, "cannot be split into 13"),
        ("a" * 999, {"d_model": 2**16, "n_layers": 99}, "memory is free"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refused_run_leaves_the_folder_as_it_was(folder, tmp_path, content, options, message):
    (tmp_path / "text.txt").write_text(content)
    shutil.copytree(folder, tmp_path / "old")
    for out in ("new", "old"):
        with pytest.raises(gf.InputError, match=message):
            gf.train(tmp_path / "text.txt", tmp_path / out, overwrite=True, device="cpu", **options)
    assert not (tmp_path / "new").exists()
    assert {p.name: p.read_bytes() for p in (tmp_path / "old").iterdir()} == {
        p.name: p.read_bytes() for p in folder.iterdir()
    }


def test_a_model_is_replaced_only_on_request(folder, text, tmp_path):
    out = shutil.copytree(folder, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    for options in ({}, {"resume": True}):
        with pytest.raises(gf.InputError, match="already holds a model"):
            gf.train(text, out, steps=1, **options)
    gf.train(text, out, steps=1, overwrite=True, **SMALL)
    assert (gf.load(out).config.d_model, (out / "notes.txt").read_text()) == (32, "mine")


def test_nan_stops_the_run_and_keeps_the_last_good_model(text, tmp_path):
    with pytest.raises(gf.GlassformerError, match=r"NaN or infinite at step .* --learning-rate"):
        gf.train(text, tmp_path / "out", steps=50, learning_rate=1e9, checkpoint_every=1, **SMALL)
    assert np.isfinite(gf.load(tmp_path / "out").logits("the cat")).all()


@pytest.mark.oracle
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tokenizer": "bpe", "vocab_size": 270},
        {"tokenizer": "gpt2"},
        {"start_from": "distilbert/distilgpt2"},
    ],
    ids=str,
)
def test_live_transformers_loads_the_folder(text, tmp_path, options):
    from transformers import AutoTokenizer

    shape = {"context": 16} if "start_from" in options else SMALL
    gf.train(text, tmp_path / "out", steps=5, **shape, **options)
    model, tokenizer, prompt = (
        gf.load(tmp_path / "out"),
        AutoTokenizer.from_pretrained(tmp_path / "out"),
        "the café , 3\nowl",
    )
    ids = tokenizer(prompt).input_ids
    assert (ids, tokenizer.decode(ids), model.backend) == (
        model.tokenizer.encode(prompt),
        prompt,
        "native",
    )
    expected = reference.logprobs(reference.load(tmp_path / "out"), ids)
    assert_allclose(log_softmax(model.logits(ids)), expected, atol=3e-4, rtol=0)


@pytest.mark.torch
def test_the_example_of_why_attention(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = python(reference.RECORDED.parents[1] / "examples/why_attention.py", timeout=900)
    accuracies = [float(line.split()[2].rstrip("%")) for line in result.stdout.splitlines()[:2]]
    assert len(accuracies) == 2, result.stderr
    assert min(accuracies) > 90
    assert (tmp_path / "why_attention.png").stat().st_size > 10_000


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def stopped(*arguments, at, **options):
    def report(progress):
        if progress.step == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gf.train(*arguments, report=report, **SMALL, **options)


def test_overwriting_replaces_only_our_own_files_and_only_at_the_end(text, tmp_path):
    out = tmp_path / "out"
    gf.train(text, out, steps=3, keep_every=1, seed=1, **SMALL)
    (out / "checkpoint").mkdir()
    (out / "step-1000").mkdir()
    names = ["checkpoint/config.json", "checkpoint/model.safetensors", "step-3/notes.txt"]
    for name in (*names, "step-1000/model.safetensors"):
        (out / name).write_text("mine")
    before = contents(out)
    stopped(text, out, at=1, steps=np.int64(2), keep_every=np.int8(2), overwrite=True)
    assert before.items() <= contents(out).items()

    gf.train([], out, resume=True)
    gf.train(text, tmp_path / "fresh", steps=2, keep_every=2, **SMALL)
    mine = {name: data for name, data in before.items() if data == b"mine"}
    assert contents(out) == contents(tmp_path / "fresh") | mine


def test_a_users_own_snapshots_are_not_replaced(folder, text, tmp_path):
    shutil.copytree(folder, tmp_path / "out" / "step-0")
    with pytest.raises(gf.InputError, match="not from a run of Glassformer's"):
        gf.train(text, tmp_path / "out", steps=1, keep_every=1, overwrite=True, **SMALL)
    gf.train(text, tmp_path / "out", steps=1, overwrite=True, **SMALL)
    assert contents(tmp_path / "out" / "step-0") == contents(folder)


def test_a_run_that_stopped_before_its_first_checkpoint_resumes(folder, text, tmp_path):
    out = tmp_path / "out"
    shutil.copytree(reference.RECORDED / "training-v1", out / "checkpoint")
    (out / "checkpoint/state.safetensors").unlink()
    shutil.copytree(folder, out / "step-0")
    with pytest.warns(gf.GlassformerWarning, match="starts afresh"):
        gf.train(text, out, steps=1, keep_every=1, resume=True, **SMALL)
    assert gf.load(out / "step-0").config.d_model == 32


@pytest.mark.parametrize("name", ["tokens.bin", "state.safetensors"])
def test_a_zeroed_page_is_noticed(text, tmp_path, name):
    stopped(text, tmp_path / "out", at=1, steps=2)
    with (tmp_path / "out/checkpoint" / name).open("r+b") as file:
        file.seek(-4096, 2)
        file.write(bytes(4096))
    with pytest.raises(gf.InputError, match=f"{name} is damaged.*checksum"):
        gf.train([], tmp_path / "out", resume=True)


def test_a_text_with_a_terminals_colour_codes(tmp_path):
    (tmp_path / "log.txt").write_text(
        "First, you know.\n" * 13 + "\x1b[32mCaius is chief enemy.\x1b[0m\n"
    )
    assert gf.train(tmp_path / "log.txt", tmp_path / "out", steps=1, **SMALL).step == 1


def test_the_end_of_text_between_examples(tmp_path):
    (tmp_path / "text.txt").write_text("the owl sat<|endoftext|>" * 300)
    gf.train(tmp_path / "text.txt", tmp_path / "out", steps=150, **SMALL)
    completion = gf.load(tmp_path / "out").generate("the owl", temperature=0)
    assert (completion.text, completion.finish_cause) == (" sat", "end_of_text")


def test_an_interrupted_clean_up_loses_no_snapshot(text, tmp_path, monkeypatch):
    out, options = tmp_path / "out", {**SMALL, "steps": 6, "keep_every": 3}
    gf.train(text, out, **options)
    remove = shutil.rmtree

    def interrupted(folder, **more):
        if Path(folder, ".moving").exists():
            Path(folder, ".moving").unlink()
            raise KeyboardInterrupt
        remove(folder, **more)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", interrupted)
        with pytest.raises(KeyboardInterrupt):
            gf.train(text, out, overwrite=True, seed=2, **options)
    kept = weights(out / "step-0")
    gf.train(text, out, resume=True)
    assert sorted(path.name for path in out.iterdir() if path.is_dir()) == [
        "step-0",
        "step-3",
        "step-6",
    ]
    assert all((weights(out / "step-0")[name] == kept[name]).all() for name in kept)


def test_a_model_that_windows_holds_open_stays_whole(text, tmp_path, monkeypatch):
    out = tmp_path / "out"
    gf.train(text, out, steps=1, **SMALL)
    replace, is_open = type(out).replace, []

    def as_on_windows(path, target):
        if is_open and out / "model.safetensors" in (path, target):
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    before = gf.load(out).logits("the")
    with monkeypatch.context() as patch:
        patch.setattr(type(out), "replace", as_on_windows)
        with pytest.raises(gf.InputError, match="while its model is loaded"):
            gf.train(text, out, overwrite=True, steps=2, report=is_open.append, **SMALL)
    assert (gf.load(out).logits("the") == before).all()
    assert gf.train(text, out, resume=True).step == 2
