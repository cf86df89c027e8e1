"""Each family's prompts and answers have transformers' ids, on any text."""

import json
import re
import shutil

import pytest
from hypothesis import assume, given, settings, strategies as st

import glassformer as gf
from glassformer.checkpoints.locate import locate
from glassformer.engine.loading import read_family, read_prompt_reader
from glassformer.engine.prompts.masked import MaskedReader
from glassformer.engine.prompts.reader import answer_tokens

from .. import tiny_sentencepiece, tiny_seq2seq

pytestmark = [pytest.mark.oracle, pytest.mark.filterwarnings("ignore:The tokenizer")]

BART, BERT = "facebook/bart-base", "google-bert/bert-base-cased"
SERVED = [
    *("gpt2", "EleutherAI/gpt-neo-125m", "EleutherAI/pythia-70m"),
    *("HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small", "google/flan-t5-small", BART),
    *(BERT, "FacebookAI/roberta-base", "distilbert/distilbert-base-uncased"),
]
CHANGED = {
    "lower case": (BERT, {"do_lower_case": True}),
    "no accents": (BERT, {"do_lower_case": False, "strip_accents": True}),
    "cased": ("distilbert/distilbert-base-uncased", {"do_lower_case": False}),
    "gpt2 with a space": ("gpt2", {"add_prefix_space": True}),
    "roberta with a space": ("FacebookAI/roberta-base", {"add_prefix_space": True}),
    "merges of bart": (BART, {}),
    "merges of gpt2": ("gpt2", {}),
}
WORDS = ["The", "cat", "Katze", "Schlüssel", "Zoe\u0308", "café", "7", "语言", "don't"]
PARTS = [*WORDS, " ", " ", "  ", "\n", "\t", "\xa0", ".", ","]


def write(folder, name):
    if name == "marian":
        return tiny_seq2seq.write(folder, name)
    if name in tiny_sentencepiece.LAYOUTS:
        return tiny_sentencepiece.write(folder, name)
    source, changes = CHANGED.get(name, (name, None))
    source = locate(source, "config", "tokenizer")
    if changes is None:
        return source
    for file in ("config.json", "tokenizer.json"):
        shutil.copyfile(source / file, folder / file)
    (folder / "tokenizer_config.json").write_text(json.dumps(changes))
    if name.startswith("merges"):
        gf.load_tokenizer(folder)._inner.model.save(str(folder))
        (folder / "tokenizer.json").unlink()
    return folder


@pytest.fixture(scope="module", params=[*SERVED, *CHANGED, "marian", *tiny_sentencepiece.LAYOUTS])
def both(request, tmp_path_factory):
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    folder = write(tmp_path_factory.mktemp("tokenizer"), request.param)
    # AutoTokenizer drops the rule for digits that SmolLM2 was trained with.
    kind = PreTrainedTokenizerFast if "SmolLM2" in request.param else AutoTokenizer
    return read_prompt_reader(folder, read_family(folder)[1]), kind.from_pretrained(folder)


@settings(max_examples=200)
@given(data=st.data())
def test_prompts(both, data):
    reader, theirs = both
    specials = sorted(theirs.all_special_tokens)[:8]
    text = "".join(data.draw(st.lists(st.sampled_from(PARTS + specials), min_size=1, max_size=7)))
    expected, own = theirs(text).input_ids, theirs(text, add_special_tokens=False).input_ids
    # Unlike transformers, a default never doubles a start or an end that the text has already.
    assume(own and own[0] != reader.special_ids.start and len(expected) <= reader.config.context)
    if isinstance(reader, MaskedReader):
        assume(own[-1] not in (reader.last, reader.mask))
        # Nor does it put a space after a mask where the text has none.
        assume(not (reader.tokenizer.adds_space and re.search(r"<mask>\S", text)))
    ids = reader.read(text)
    assert list(ids.source or ids.ids) == expected


@settings(max_examples=100)
@given(words=st.lists(st.sampled_from(WORDS), min_size=1, max_size=3))
def test_answers(both, words):
    """An answer's ids are those that it has after a prompt."""
    reader, theirs = both
    answer = " " + " ".join(words)
    if reader.tokenizer.lost_text(answer):
        with pytest.raises(gf.InputError, match="cannot be an answer"):
            answer_tokens(reader, answer)
        return
    prompt, whole = (
        theirs(text_target=text, add_special_tokens=False).input_ids
        for text in ("die", f"die{answer}")
    )
    assert answer_tokens(reader, answer) == whole[len(prompt) :]
