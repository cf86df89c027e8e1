"""Perplexity: its sums, streaming, resuming, and a real cluster."""

import hashlib
import json
import math
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, strategies as st

import glassformer as gf
from glassformer.scoring.perplexity.evaluation import score_windows
from glassformer.tokenizers import streaming

from .. import reference, tiny
from ..conftest import command, load, needs_native, wait_for_lines

SCORE = "glassformer.scoring.perplexity.evaluation.score_windows"


def write_corpus(path, count):
    texts = (f"{i * 7919} in the hall, " * (i % 23) for i in range(count))
    path.write_text("".join(json.dumps({"id": i, "text": t}) + "\n" for i, t in enumerate(texts)))
    return path


def test_the_three_measures(model):
    result, nats = gf.perplexity(model, "in the café"), -model.score("in the café").total
    assert (result.tokens, result.words, result.bytes) == (
        7,
        2,
        10,
    )  # all but the first token, "in"
    assert result.perplexity == pytest.approx(math.exp(nats / 7))
    assert result.word_perplexity == pytest.approx(math.exp(nats / 2))
    assert result.bits_per_byte == pytest.approx(nats / math.log(2) / 10)
    assert sum([result, result]).perplexity == pytest.approx(result.perplexity)
    assert math.isnan(gf.perplexity(model, "a").perplexity)


@given(
    st.lists(
        st.sampled_from(["the", " ", "  ", "\n", "'s", "é", "1", ".", "語"]),
        min_size=5,
        max_size=30,
    )
)
def test_cutting_a_text_changes_no_token(gpt2, parts):
    text = "".join(parts) * (6000 // len(parts))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "_PIECE", 4100)
        pieces = list(streaming.encodable_pieces(gpt2.tokenizer, [text + " a b" * 2000], True))
    assert len(pieces) > 1
    assert [i for _, ids in pieces for i in ids] == gpt2.tokenizer.encode(text + " a b" * 2000)


def test_files_and_documents(folder, tmp_path):
    (tmp_path / "a.txt").write_bytes("the hall\r\nin café".encode("utf-16"))
    result = command(
        "perplexity",
        tmp_path / "a.txt",
        write_corpus(tmp_path / "b.jsonl", 3),
        "-m",
        folder,
        "--json",
    )
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert [(row["document"], row.get("id")) for row in rows] == [(0, None), (0, 0), (1, 1), (2, 2)]
    assert rows[0]["perplexity"] == pytest.approx(
        load(folder).score("the hall\nin café").perplexity
    )
    assert rows[1]["perplexity"] is None
    assert "in 4 documents" in result.stderr


@needs_native
@pytest.mark.slow
def test_a_killed_run_resumes(folder, tmp_path, monkeypatch):
    corpus, output = write_corpus(tmp_path / "c.jsonl", 700), tmp_path / "out.jsonl"
    journal, model, batches = tmp_path / "out.jsonl.partial", load(folder), []
    monkeypatch.setattr(
        SCORE, lambda *given, readout: batches.append(1) or score_windows(*given, readout)
    )
    gf.perplexity_files(model, corpus, tmp_path / "unbroken.jsonl")

    arguments = ["-m", "glassformer", "perplexity", corpus, "-m", folder, "-o", output]
    with subprocess.Popen([sys.executable, *map(str, arguments)]) as process:
        wait_for_lines(journal, 10)
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(gf.InputError, match="Another run"):
            gf.perplexity_files(model, corpus, output)
        process.kill()
    assert not output.exists()
    journal.write_bytes(journal.read_bytes()[:-7])  # as a power cut might leave it
    with pytest.raises(gf.InputError, match="stride was 40, not 20"):
        gf.perplexity_files(model, corpus, output, stride=20)

    left = len(batches) - (journal.read_bytes().count(b"\n") - 1)
    batches.clear()
    gf.perplexity_files(model, corpus, output)
    assert len(batches) == left
    assert output.read_bytes() == (tmp_path / "unbroken.jsonl").read_bytes()
    assert not list(tmp_path.glob("*partial*"))


def test_a_resumed_run_notices_changed_input(folder, tmp_path, monkeypatch):
    corpus, model, calls = write_corpus(tmp_path / "c.jsonl", 60), load(folder), iter(range(5))

    def interrupted(*given, readout):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return score_windows(*given, readout)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(SCORE, interrupted)
        gf.perplexity_files(model, corpus, tmp_path / "out.csv")
    assert (
        json.loads((tmp_path / "out.csv.partial").read_text().split("\n")[0])["glassformer_journal"]
        == 2
    )
    corpus.write_text(corpus.read_text().replace("79190 ", "changed "))
    assert gf.perplexity_files(model, corpus, tmp_path / "out.csv") == gf.perplexity_files(
        model, corpus
    )


@needs_native
@pytest.mark.slow
def test_a_cluster_that_loses_a_worker(folder, tmp_path):
    import dask
    from distributed import Client, LocalCluster

    dask.config.set({"distributed.comm.timeouts.connect": "3s"})  # it retries the dead worker
    corpus, model = write_corpus(tmp_path / "c.jsonl", 700), load(folder)
    gf.perplexity_files(model, corpus, tmp_path / "alone.csv")
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**settings) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor() as pool,
    ):
        (victim, pid), (survivor, _) = client.run(os.getpid).items()
        address = cluster.scheduler_address
        run = pool.submit(
            gf.perplexity_files, model, corpus, tmp_path / "spread.csv", scheduler=address
        )
        wait_for_lines(tmp_path / "spread.csv.partial", 20)
        os.kill(pid, signal.SIGKILL)
        assert not run.done()
        run.result()
        assert victim not in client.nthreads()

        def loads():
            return sys.modules["glassformer.scoring.perplexity.cluster"]._model.cache_info().misses

        assert client.run(loads, workers=[survivor]) == {survivor: 1}
    assert (tmp_path / "spread.csv").read_bytes() == (tmp_path / "alone.csv").read_bytes()


def test_a_wrong_scheduler_address(folder, tmp_path):
    with pytest.raises(gf.InputError, match="No Dask scheduler"):
        gf.perplexity_files(
            load(folder), write_corpus(tmp_path / "c.jsonl", 2), scheduler="nonsense://"
        )


def test_a_journal_is_not_resumed_with_other_weights(tmp_path, monkeypatch):
    corpus, folder = write_corpus(tmp_path / "c.jsonl", 60), tiny.write(tmp_path / "model")
    results = iter([score_windows])
    with monkeypatch.context() as patch:
        patch.setattr(SCORE, lambda *given, readout: next(results, None)(*given, readout))
        with pytest.raises(TypeError):
            gf.perplexity_files(gf.load(folder), corpus, tmp_path / "out.csv")
    changed = gf.load(tiny.write(folder, n_inner=50))
    with pytest.raises(gf.InputError, match="whose weights"):
        gf.perplexity_files(changed, corpus, tmp_path / "out.csv")
    assert gf.perplexity_files(changed, corpus, tmp_path / "out.csv", restart=True).documents == 60


def stop_after(batches, monkeypatch, *arguments, **options):
    calls = iter(range(batches))

    def interrupted(*given, readout):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return score_windows(*given, readout)

    with monkeypatch.context() as patch:
        patch.setattr(SCORE, interrupted)
        with pytest.raises(KeyboardInterrupt):
            gf.perplexity_files(*arguments, **options)


def test_a_resumed_run_notices_a_changed_config(tmp_path, monkeypatch):
    corpus, out = write_corpus(tmp_path / "c.jsonl", 60), tmp_path / "out.csv"
    stop_after(2, monkeypatch, gf.load(tiny.write(tmp_path / "m")), corpus, out)
    with pytest.raises(gf.InputError, match="whose activation was 'gelu_tanh', not 'relu'"):
        gf.perplexity_files(
            gf.load(tiny.write(tmp_path / "m", activation_function="relu")), corpus, out
        )


@needs_native
def test_a_version_1_journal_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text("in the hall, " * 400)
    shutil.copy(reference.RECORDED / "journal-v1.jsonl", "out.csv.partial")
    tiny.write(tmp_path / "model", activation_function="relu")
    with pytest.raises(gf.InputError, match="gave other scores"):
        gf.perplexity_files(gf.load("model"), "text.txt", "out.csv")
    tiny.write(tmp_path / "model")
    batches, model = [], gf.load("model")
    monkeypatch.setattr(
        SCORE, lambda *given, readout: batches.append(1) or score_windows(*given, readout)
    )
    whole, count = gf.perplexity_files(model, "text.txt"), len(batches)
    monkeypatch.setattr(
        "glassformer.scoring.predictors.windows.MOST_BY_DEFAULT", 20
    )  # it had no such bound
    resumed = gf.perplexity_files(model, "text.txt", "out.csv")
    assert resumed.logprob == pytest.approx(whole.logprob, rel=1e-6)
    assert len(batches) - count == count - 2  # it has three, of which one is checked


def test_the_record_has_the_hash_of_what_was_read(folder, tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("in the hall")

    def changing(*given, readout):
        (tmp_path / "a.txt").write_text("another text")
        return score_windows(*given, readout)

    monkeypatch.setattr(SCORE, changing)
    gf.perplexity_files(load(folder), tmp_path / "a.txt", tmp_path / "out.csv")
    (recorded,) = json.loads((tmp_path / "out.csv.meta.json").read_text())["inputs"]
    assert recorded["sha256"] == hashlib.sha256(b"in the hall").hexdigest()


def test_a_special_token_has_no_bytes_and_is_text_in_a_cell(folder, tmp_path):
    model, text = load(folder), "a<|endoftext|>b"
    result = gf.perplexity(model, text, bos=True)
    assert (result.tokens, result.words, result.bytes) == (3, 2, 2)
    assert gf.perplexity(model, f"<|endoftext|>{text}", bos=True) == result
    assert gf.perplexity(model, text, special=False).tokens == 14
    (tmp_path / "in.jsonl").write_text(json.dumps({"text": text}))
    assert gf.perplexity_files(model, tmp_path / "in.jsonl").tokens == 14
    assert gf.perplexity_files(model, tmp_path / "in.jsonl", special=True).tokens == 2


def test_what_xlsx_cannot_hold_is_refused_before_any_work(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("glassformer.engine.running.runner.Runner.predict", None)
    rows = [{"text": "in the", "note": ""}] * 5000 + [{"text": "hall", "note": "x" * 40_000}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for score in (gf.perplexity_files, gf.surprisal_file):
        with pytest.raises(gf.InputError, match="'note' has 40,000 characters"):
            score(load(folder), tmp_path / "a.jsonl", tmp_path / "out.xlsx")
