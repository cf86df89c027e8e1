"""Tokenizers that are only a vocab.txt, a spiece.model or a tokenizer.model."""

import io
import json
import shutil

import pytest
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

import glassformer as gf

from .. import tiny, tiny_masked, tiny_seq2seq
from ..conftest import command, load

LINES = [
    "Der Kapitän übersah die Straße, obwohl sie breit war.",
    "The cat sat on the mat, and the dog didn't.",
    "Кошка уснула на ковре 12 раз.",
]
CLASSES = {  # the file, the trainer's settings, and tokenizer_config.json
    "T5": ("spiece.model", {"bos_id": -1, "pad_id": 0, "eos_id": 1, "unk_id": 2}, {"extra_ids": 3}),
    "Albert": (
        "spiece.model",
        {
            "pad_id": 0,
            "unk_id": 1,
            "bos_id": -1,
            "eos_id": -1,
            "control_symbols": ["[CLS]", "[SEP]", "[MASK]"],
        },
        {"do_lower_case": False, "keep_accents": True},
    ),
    "Llama": (
        "tokenizer.model",
        {
            "model_type": "bpe",
            "byte_fallback": True,
            "normalization_rule_name": "identity",
            "remove_extra_whitespaces": False,
        },
        {"add_bos_token": True},
    ),
}


def write(folder, kind):
    file, training, settings = CLASSES[kind]
    (tiny.write(folder, vocab_size=400) / "tokenizer.json").unlink()
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(LINES * 3),
        model_writer=model,
        vocab_size=380,
        hard_vocab_limit=False,
        minloglevel=2,
        **training,
    )
    (folder / file).write_bytes(model.getvalue())
    settings = settings | {"tokenizer_class": f"{kind}Tokenizer"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize("kind", CLASSES)
def test_the_ids_are_sentencepieces_own(tmp_path, kind):
    theirs, ours = write(tmp_path, kind), gf.load_tokenizer(tmp_path)
    for text in [*LINES, "die breite Katte", "ковре cat,", *["a\nM☃"] * (kind == "Llama")]:
        assert ours.encode(text) == theirs.encode(text)
        assert ours.decode(ours.encode(text)) == text


@pytest.mark.filterwarnings("ignore:The config's")
@pytest.mark.parametrize(("kind", "first"), [("Albert", "[CLS]"), ("Llama", "<s>")])
def test_the_start_token_of_its_class_comes_first(tmp_path, kind, first):
    """Goldfish's models are GPT-2 with ALBERT's tokenizer."""
    write(tmp_path, kind)
    assert gf.load(tmp_path).trace("Der Kapitän", []).tokens[0] == first


def test_a_class_that_renumbers_its_pieces_or_a_damaged_file_is_refused(tmp_path):
    write(tmp_path, "T5")
    whole = (tmp_path / "spiece.model").read_bytes()
    for length in [*range(120), len(whole) // 2, len(whole) - 1]:
        (tmp_path / "spiece.model").write_bytes(whole[:length])
        with pytest.raises(gf.CheckpointError, match="cannot be read as a tokenizer"):
            gf.load_tokenizer(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "PegasusTokenizer"}')
    with pytest.raises(gf.CheckpointError, match=r"pegasus.*needs a tokenizer\.json"):
        gf.load_tokenizer(tmp_path)


def test_vocab_txt_as_windows_saves_it(tmp_path):
    expected = gf.load(tiny_masked.write(tmp_path, "bert")).trace("The cats ___ on.", []).ids
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "vocab.txt").write_text("\n".join(tiny_masked.PIECES), "utf-8-sig", newline="\r\n")
    assert gf.load(tmp_path).trace("The cats ___ on.", []).ids == expected


def test_the_command_shows_a_marian_models_source_pieces(tmp_path):
    folder, text = tiny_seq2seq.write(tmp_path, "marian"), "the cat sat"
    source = list(gf.load(folder).trace(text, []).source_ids[:-1])
    shown, target = (
        json.loads(command("tokens", text, "-m", folder, "--json", *flags).stdout)["ids"]
        for flags in ([], ["--target"])
    )
    assert shown == source != target


@pytest.mark.oracle
@pytest.mark.parametrize("kind", CLASSES)
def test_against_transformers(tmp_path, kind):
    from transformers import AutoTokenizer

    write(tmp_path, kind)
    theirs, ours = AutoTokenizer.from_pretrained(tmp_path), gf.load_tokenizer(tmp_path)
    for text in [*LINES, "  die  Katte ", "a <extra_id_1> die" if kind == "T5" else "die\nKatte"]:
        assert ours.encode(text) == theirs.encode(text, add_special_tokens=False)


@pytest.mark.oracle
@pytest.mark.parametrize(
    ("name", "file"),
    [("google-t5/t5-small", "spiece.model"), ("google-bert/bert-base-cased", "vocab.txt")],
)
def test_a_real_file_gives_the_ids_of_its_tokenizer_json(tmp_path, data, name, file):
    from huggingface_hub import hf_hub_download

    for own in (file, "config.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(name, own), tmp_path)
    text = data("newstest2013/first500.deu").read_text("utf-8") + " <extra_id_7> [MASK]"
    with pytest.warns(gf.GlassformerWarning):  # of the characters that it lacks
        assert gf.load_tokenizer(tmp_path).encode(f"{text}☃") == load(name).tokenizer.encode(
            f"{text}☃"
        )
