"""Builds a tokenizer from one of the files that came before tokenizer.json, as transformers does."""

import io
import struct
from collections import defaultdict
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from .tokenizer_config import TokenizerSettings, class_of, put_first

# Other classes number SentencePiece's pieces in ways of their own.
_NUMBERED_AS_STORED = ("t5", "albert", "llama", "gemma", "mistral")
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4  # kinds of piece
_BPE = 2


def byte_level_bpe(vocab: dict[str, int], merges: str, settings: TokenizerSettings) -> Tokenizer:
    """GPT-2's or RoBERTa's tokenizer, with the special tokens that no file names."""
    lines = (line for line in merges.splitlines() if line and not line.startswith("#version"))
    pairs = [(left, right) for left, right in map(str.split, lines)]
    tokenizer = Tokenizer(models.BPE(vocab, pairs))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    names = ["<|endoftext|>"]
    if class_of(settings) == "Roberta":
        names = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        last, first = ("</s>", vocab["</s>"]), ("<s>", vocab["<s>"])
        tokenizer.post_processor = processors.RobertaProcessing(last, first)
    tokenizer.add_special_tokens([name for name in names if name in vocab])
    return tokenizer


def word_pieces(text: str, settings: TokenizerSettings) -> Tokenizer:
    """BERT's, from vocab.txt."""
    if class_of(settings) not in ("Bert", "None"):
        raise ValueError(f"{class_of(settings)}Tokenizer splits words in a way of its own")
    vocab = {piece: token for token, piece in enumerate(text.removesuffix("\n").split("\n"))}
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer.add_special_tokens([name for name in names if name in vocab])
    return tokenizer


def sentence_pieces(data: bytes, settings: TokenizerSettings) -> Tokenizer:
    """From spiece.model or tokenizer.model. Its fields are numbered in sentencepiece_model.proto."""
    kind = (class_of(settings) or "mistral").lower()
    if not kind.startswith(_NUMBERED_AS_STORED):
        raise ValueError(f"the tokenizer class {kind!r:.40} needs a tokenizer.json")
    model = _fields(data)
    if not (model[2] and model[3]):  # they follow the pieces
        raise ValueError("it is cut short")
    trainer, normalizer = (_fields(b"".join(model[number])) for number in (2, 3))
    pieces = [(own[1][0].decode(), own[2], own[3]) for own in map(_fields, model[1])]
    scores = [(text, struct.unpack("<f", *score or [bytes(4)])[0]) for text, score, _ in pieces]
    unknown = next(token for token, (*_, kinds) in enumerate(pieces) if kinds == [_UNKNOWN])
    is_bpe, has_bytes = trainer[3] == [_BPE], trainer[35] == [1]
    if is_bpe:
        tokenizer = Tokenizer(_merged(dict(scores), scores[unknown][0], has_bytes))
    else:
        tokenizer = Tokenizer(models.Unigram(scores, unknown, has_bytes))

    steps: list[Any] = [normalizers.Precompiled(table) for table in normalizer[2] if table]
    if normalizer[4] != [0]:  # remove_extra_whitespaces, which is on unless it is set
        steps += [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    scheme = "never" if normalizer[3] == [0] else "always"  # add_dummy_prefix, likewise
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=not is_bpe)
    if has_bytes:
        joined = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence(
            [*joined, decoders.Strip(left=int(scheme != "never"))]
        )
    tokenizer.add_special_tokens([t for t, _, kinds in pieces if kinds in ([_UNKNOWN], [_CONTROL])])
    tokenizer.add_tokens([text for text, _, kinds in pieces if kinds == [_USER_DEFINED]])
    if kind == "t5":
        extras = reversed(range(settings.get("extra_ids", 100)))
        tokenizer.add_special_tokens([f"<extra_id_{number}>" for number in extras])
    elif kind != "albert" and settings.get("add_bos_token", True):
        put_first(tokenizer, "<bos>" if kind.startswith("gemma") else "<s>")
    return tokenizer


def _merged(scores: dict[str, float], unknown: str, has_bytes: bool) -> models.BPE:
    """SentencePiece stores no merges. Any two pieces merge that make a third, the best third first."""
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=lambda piece: -scores[piece])
        for cut in range(1, len(piece))
        if piece[:cut] in scores and piece[cut:] in scores
    ]
    vocab = {piece: token for token, piece in enumerate(scores)}
    return models.BPE(vocab, merges, unk_token=unknown, fuse_unk=True, byte_fallback=has_bytes)


def _fields(message: bytes) -> dict[int, list[Any]]:
    """A protocol buffer's values by field. SentencePiece's own library does not show these."""
    stream, found = io.BytesIO(message), defaultdict(list)
    while stream.tell() < len(message):
        number, kind = divmod(_varint(stream), 8)
        size = {1: 8, 5: 4}.get(kind) or _varint(stream)
        if kind and size > len(message) - stream.tell():
            raise ValueError("it is cut short")
        found[number].append(stream.read(size) if kind else size)
    return found


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
