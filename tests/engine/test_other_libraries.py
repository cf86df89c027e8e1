"""Values from torch, NumPy and pandas work, and so do pickling, copying and forking."""

import copy
import gc
import multiprocessing
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassformer as gf

from .. import reference, tiny
from ..conftest import load, needs_native, posix, python
from ..tiny import noise

IDS = tiny.IDS[:7]
CORRUPT = [*IDS[:3], 1, *IDS[4:]]
Z = "blocks.1.attn.z"


@pytest.mark.torch
def test_tensors_work_wherever_arrays_do(model):
    import torch

    ids, value = torch.tensor(IDS), torch.tensor(noise("v", 3, 12)).bfloat16()
    plain = [gf.Add(Z, value.float().numpy(), pos=[1, 6], head=2), gf.Scale(Z, 2)]
    for tensor in (value, torch.nn.Parameter(value)):
        where = {"pos": torch.tensor([1, -1]), "head": torch.tensor(2)}
        edits = [gf.Add(Z, tensor, **where), gf.Scale(Z, torch.tensor(2.0))]
        assert_array_equal(model.logits(ids, edits=edits), model.logits(IDS, edits=plain))
    assert edits[0].to_json()["value"] == plain[0].to_json()["value"]
    returned = gf.Apply(Z, lambda x: torch.nn.Parameter(value))
    expected = model.logits(IDS, edits=[gf.Replace(Z, value)])
    assert_array_equal(model.logits(ids, edits=[returned]), expected)
    assert model.score_many(ids[None])[0].ids == model.score(list(ids)).ids == IDS
    assert model.tokenizer.decode(ids) == model.tokenizer.decode(IDS)
    assert gf.lens.logit_lens(model, ids, pos=ids[0], answers=ids[1]).values.shape == (4, 1)
    assert gf.lens.nearest(model, value.flatten()) == gf.lens.nearest(
        model, value.float().numpy().ravel()
    )
    pairs = (ids[None], torch.tensor([CORRUPT]), torch.tensor([[5, 9]]))
    expected = gf.lens.path_patch(model, IDS, CORRUPT, (5, 9), [(2, 1)])
    assert_array_equal(gf.lens.path_patch(model, *pairs, torch.tensor([[2, 1]])), expected)
    with pytest.raises(gf.InputError, match="pos must be"):
        gf.Zero(Z, pos=ids > 100)


@pytest.mark.torch
@pytest.mark.parametrize("kind", [gf.Add, gf.Replace])
def test_gradients_reach_an_edits_value(folder, kind):
    import torch

    value = torch.nn.Parameter(torch.tensor(noise("v", 7, 3, 12)))
    edits = [kind(Z, value, head=[2, 0], pos=slice(2, None))]
    gf.Trainable(folder).logits([IDS], edits=edits)[0][-1, 5].backward()
    slopes = gf.lens.gradients(
        load(folder, backend="torch"), IDS, lambda x: x[-1, 5], Z, edits=edits
    )
    expected = slopes[Z].copy()
    expected[:2] = expected[:, 1] = 0
    assert_allclose(value.grad, expected, atol=1e-6)

    model = load(folder)
    before, trace = model.logits(IDS, edits=edits), model.trace(IDS, "embed", edits=edits)
    torch.optim.SGD([value], lr=10).step()
    assert np.abs(model.logits(IDS, edits=edits) - before).max() > 0.1
    assert_array_equal(trace.logits, before)


def test_numpy_numbers_work_as_settings(model):
    plain = {"max_tokens": 100, "seed": 3, "top_k": 50, "temperature": 0.5, "top_p": 0.75}
    plain |= {"presence_penalty": 0.25, "logit_bias": {5: 2}}
    theirs = {"max_tokens": np.int8(100), "seed": np.array(3), "top_k": np.uint8(50)}
    theirs |= {"temperature": np.array(0.5), "top_p": np.float16(0.75)}
    theirs |= {"presence_penalty": np.float64(0.25), "logit_bias": {np.int64(5): np.float32(2)}}
    made = model.generate(np.array(tiny.IDS[:40]), taps=np.array(["embed", Z]), **theirs)
    assert made == model.generate(tiny.IDS[:40], **plain)


@pytest.mark.parametrize("table", [pd.DataFrame({"text": ["in the", "hall"]}), {"text": ["a"]}])
def test_a_table_is_not_a_list_of_texts(folder, table):
    model = load(folder)
    calls = [model.score_many, model.generate_many, model.trace_many, model.tokenizer.decode]
    calls += [lambda t: gf.surprisal(model, t), lambda t: gf.surprisal(model, [t])]
    calls += [
        lambda t: gf.surprisal(model, "a", context=t),
        lambda t: gf.lens.patch(model, t, t, (5, 9)),
    ]
    for call in calls:
        with pytest.raises(gf.InputError, match="Choose its column"):
            call(table)
    with pytest.raises(gf.InputError, match="A prompt is"):
        model.score(pd.DataFrame([[1, 2, 3]]))
    assert len(gf.surprisal(model, pd.Series(["in the", "hall"], index=["columns", "b"]))) == 2


@pytest.mark.parametrize("again", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_everything_can_be_pickled_and_copied(any_model, again):
    model, edits = any_model, [gf.Scale(Z, 2, head=1)]
    logits = model.logits(IDS, edits=edits)
    assert_array_equal(again(model).logits(IDS, edits=again(edits)), logits)
    assert again(model.tokenizer).encode("a<|endoftext|>") == model.tokenizer.encode(
        "a<|endoftext|>"
    )
    assert again(model.next(IDS)).top() == model.next(IDS).top()
    assert again(model.score(IDS)).tokens == model.score(IDS).tokens
    assert again(list(model.stream(IDS, taps=Z, max_tokens=2)))[-1].completion.trace[Z].any()
    for trace in (
        model.trace(IDS, edits=edits),
        model.trace(IDS, "embed", edits=edits),
        model.trace(IDS, "embed", edits=[*edits, gf.Apply("embed", copy.copy)]),
    ):
        assert_allclose(again(trace).logits, logits, atol=1e-5)
    assert_allclose(again(gf.lens.logit_lens(model, IDS, edits=edits)).logits(), logits, atol=1e-4)
    for result in (
        gf.lens.attribute(model, IDS, 5),
        gf.lens.patch(model, IDS, CORRUPT, (5, 9)),
        gf.surprisal(model, "in the hall"),
        gf.parameters(model),
        gf.Trace.load(reference.RECORDED / "trace-v1.safetensors"),
    ):
        assert repr(again(result)) == repr(result)
    chat = gf.Chat(model, max_tokens=3, temperature=0)
    chat.say("one")
    assert again(chat).say("two").text == chat.say("two").text


@pytest.mark.torch
def test_a_trainable_model_can_be_copied(folder):
    student = gf.Trainable(folder)
    teacher = copy.deepcopy(student)
    before = teacher.logits([IDS])[0]
    student.parameters["transformer.ln_f.weight"].data *= 2
    assert teacher.logits([IDS])[0].equal(before)
    assert not student.logits([IDS])[0].equal(before)


def test_a_model_goes_to_another_process_as_the_way_to_load_it(folder, monkeypatch, tmp_path):
    monkeypatch.chdir(folder.parent)
    model = gf.load(folder.name, backend="numpy")
    assert len(pickle.dumps(model)) < 2000
    monkeypatch.chdir(tmp_path)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        (scores,) = pool.map(model.score, ["in the hall"])
        assert pool.apply(repr, [model]) == repr(model)
    assert_array_equal(scores.logprobs, model.score("in the hall").logprobs)


def test_a_pickled_model_notices_that_its_folder_has_changed(tmp_path):
    pickled = pickle.dumps(gf.load(tiny.write(tmp_path)))
    gc.collect()
    tiny.write(tmp_path, layer_norm_epsilon=0.1)
    with pytest.raises(gf.CheckpointError, match="has changed since"):
        pickle.loads(pickled)


FORKING = """
import os, signal, sys, threading
import glassformer as gf

tokenizer = gf.load_tokenizer(sys.argv[1])
def work():
    while True:
        tokenizer.encode("in the hall " * 20)
threading.Thread(target=work, daemon=True).start()
sys.setswitchinterval(1e-4)
for _ in range(60):
    if not (child := os.fork()):
        signal.alarm(5)
        os._exit(len(tokenizer.encode("<|endoftext|>", special=True)) - 1)
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""


@needs_native
@posix
def test_forking_while_another_thread_tokenizes(folder):
    result = python("-c", FORKING, folder)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("backend", [None, pytest.param("torch", marks=pytest.mark.torch)])
def test_every_call_reads_a_prompt_alike(folder, backend):
    model, options = load(folder, backend=backend), {"bos": True, "special": True, "truncate": True}
    clean, corrupt = ("x" * 99 + f"<|endoftext|>{letter}b" for letter in "ac")
    ids = [model.score(text, **options).ids for text in (clean, corrupt)]
    sweeps = [gf.lens.patch, gf.lens.path_patch]
    if backend:
        sweeps.append(gf.lens.attribution_patch)
        (logits,) = gf.Trainable(folder).logits([clean], **options)
        assert_allclose(logits.detach(), model.logits(ids[0]), atol=1e-5)
    for sweep in sweeps:
        assert_array_equal(
            sweep(model, clean, corrupt, (5, 9), **options), sweep(model, *ids, (5, 9))
        )
