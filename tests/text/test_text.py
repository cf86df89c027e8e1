import codecs

import pytest
import tokenizers
from hypothesis import example, given, strategies as st

import glassformer as gf
from glassformer.display.text import sanitized, visible
from glassformer.io.text_files import opened
from glassformer.tokenizers.huggingface import HuggingFaceTokenizer
from glassformer.tokenizers.streaming import TextStream

from .. import tiny

SENTENCE = "Canadians are friendly and approachable."


@pytest.fixture(scope="module")
def tokenizer():
    return gf.load_tokenizer("gpt2")


@pytest.fixture
def cl100k(data, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(data("tiktoken")))
    return gf.load_tokenizer("cl100k_base")


def test_the_ids_of_the_tour(tokenizer):
    assert tokenizer.encode(SENTENCE) == [6090, 324, 1547, 389, 8030, 290, 3164, 540, 13]
    assert tokenizer.vocab_size == 50257


def test_cl100k(cl100k):
    assert cl100k.encode(SENTENCE) == [6854, 21398, 527, 11919, 323, 5603, 481, 13]
    assert cl100k.encode("<|endoftext|>", special=True) == [100257]
    check_tokens(cl100k, "naïve 🦙 <|endoftext|>\r\n日本語")
    assert cl100k.decode(cl100k.encode("a" * 200_000)) == "a" * 200_000
    with pytest.raises(gf.InputError, match="no token 100256"):
        cl100k.decode([100256])


def check_tokens(tokenizer, text):
    tokens = tokenizer.tokens(text)
    assert [token.id for token in tokens] == tokenizer.encode(text)
    assert tokenizer.decode(token.id for token in tokens) == text
    character_of_byte, at = [i for i, c in enumerate(text) for _ in c.encode()], 0
    for token in tokens:
        covered = character_of_byte[at : (at := at + len(token.bytes))]
        assert (token.start, token.end) == (covered[0], covered[-1] + 1)


@given(text=st.text())
@example(text="Well , is it ? do n't .")
@example(text="\ta\r\n  b \x00 🦙 שלום")
@example(text="a<|endoftext|>b")
def test_text_comes_back_exactly(tokenizer, text):
    check_tokens(tokenizer, text)


def test_end_of_text_is_a_token_unless_asked_not_to_be(tokenizer):
    assert 50256 not in tokenizer.encode("a<|endoftext|>", special=False)
    assert tokenizer.encode("a<|endoftext|>") == [64, 50256]


def test_one_enormous_word(tokenizer):
    word = "abcdefghij" * 20_000
    assert tokenizer.decode(tokenizer.encode(word)) == word


def test_bad_texts_and_ids(tokenizer):
    with pytest.raises(gf.InputError, match=r"Character 3 .* lone surrogate, U\+D83E"):
        tokenizer.encode("a \ud83e")
    with pytest.raises(gf.InputError, match="must be a str"):
        tokenizer.encode(b"a")
    for token in (-1, 50257, 1.5, "a"):
        with pytest.raises(gf.InputError, match="0 to 50256"):
            tokenizer.decode([token])


def test_lost_text_is_reported():
    tokenizer = HuggingFaceTokenizer(tiny.tokenizer(without="q"))
    with pytest.warns(gf.GlassformerWarning, match="no token for 'q'"):
        assert tokenizer.decode(tokenizer.encode("quiz")) == "uiz"


def test_a_vocabulary_that_marks_spaces():
    vocab = {"▁": 0, "a": 1, "b": 2, "▁a": 3, "<0x0A>": 4}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [("▁", "a")], byte_fallback=True))
    inner.pre_tokenizer, inner.decoder = (
        tokenizers.pre_tokenizers.Metaspace(),
        tokenizers.decoders.Metaspace(),
    )
    tokenizer = HuggingFaceTokenizer(inner)
    assert [tokenizer.token_bytes(i) for i in range(5)] == [b" ", b"a", b"b", b" a", b"\n"]


def test_half_a_character_is_held_back(tokenizer):
    stream = TextStream()
    assert [stream.push(tokenizer.token_bytes(i)) for i in (12520, 99, 247)] == [" ", "", "🦙"]


def test_a_stop_string_across_tokens():
    stream = TextStream(["lo wo"])
    assert [stream.push(b"Hello"), stream.push(b" world")] == ["Hel", ""]
    assert stream.stopped


@given(pieces=st.lists(st.text("abé", max_size=3)), stop=st.text("abé", min_size=1, max_size=4))
def test_streamed_text_is_the_text_before_the_stop(pieces, stop):
    stream, shown = TextStream([stop, ""]), ""
    for byte in "".join(pieces).encode():
        shown += "" if stream.stopped else stream.push(bytes([byte]))
    shown += "" if stream.stopped else stream.push(b"", final=True)
    assert shown == "".join(pieces).partition(stop)[0]


@pytest.fixture
def read_text(tmp_path):
    def read(saved, encoding=None, limit=10**6):
        (tmp_path / "f").write_bytes(saved)
        with opened(tmp_path / "f", encoding) as file:
            return file.text(limit)

    return read


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_files_as_people_save_them(read_text, encoding, ending):
    text = "A café,\n\nand 日本 🦙" * 9000  # longer than one read
    saved = (text + "\n").replace("\n", ending).encode(encoding)
    assert read_text(saved) == text


@pytest.mark.parametrize(
    ("saved", "encoding", "message"),
    [
        (
            "one\nЖизнь прекрасна и удивительна как никогда прежде".encode("cp1251"),
            "utf-8",
            "f is not UTF-8 text, at line 2.*--encoding",
        ),
        (codecs.BOM_UTF16_LE + b"a", None, "not UTF-16 text"),
        (b"\x7fELF\0\0\0\0", None, "not a text file"),
        (b"a", "hex", "no encoding 'hex'"),
        (b"a" * 101, None, "limit of 100 characters"),
    ],
)
def test_files_that_cannot_be_read(read_text, saved, encoding, message):
    with pytest.raises(gf.InputError, match=message):
        read_text(saved, encoding, limit=100)


def test_a_named_encoding(read_text):
    assert read_text("Жизнь".encode("cp1251"), "cp1251") == "Жизнь"
    with pytest.warns(gf.GlassformerWarning, match="read as cp1251.*'Жизнь'.*--encoding"):
        assert read_text("Жизнь".encode("cp1251")) == "Жизнь"


@pytest.mark.parametrize("lines_before", [0, 20_000])
def test_windows_1252_is_read_with_a_warning(read_text, lines_before):
    text = "plain words\n" * lines_before + "The “best” café is closed."
    with pytest.warns(gf.GlassformerWarning, match="read as cp1252.*The “best” café"):
        assert read_text(text.encode("cp1252")) == text


@pytest.mark.parametrize(
    "text",
    ["é", "±§€€ ¶¶", "a\x1b[31m \x04 é", "1.5,2.5½\n3,4", "x" * 65535 + "é" * 70000],
    ids=len,
)
def test_utf_8_is_never_taken_for_anything_else(read_text, text):
    assert read_text(text.encode()) == text


def test_text_cannot_command_a_terminal():
    assert sanitized("a\x1b[2J\r\u202e\n\té") == "a\\x1b[2J\\r\\u202e\n\té"
    assert visible(" a\n\x1b\xa0") == "␣a⏎\\x1b\\xa0"
