"""Tiny encoder-decoder checkpoints with seeded random weights."""

import io
import json
import zlib

import numpy as np
import sentencepiece
from safetensors.numpy import save_file

from glassformer.core.config import Settings
from glassformer.core.weights import InMemory
from glassformer.models import family_of

from . import tiny

_2017 = {
    "d_model": 24,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 40,
    "decoder_ffn_dim": 40,
    "max_position_embeddings": 64,
    "scale_embedding": True,
}
_BYTES = {
    "vocab_size": tiny.VOCAB,
    "eos_token_id": tiny.END,
    "decoder_start_token_id": 1,
    "pad_token_id": 1,
}
_T5 = _BYTES | {
    "model_type": "t5",
    "d_model": 24,
    "d_kv": 5,
    "d_ff": 40,
    "num_heads": 4,
    "num_layers": 2,
    "num_decoder_layers": 3,
    "n_positions": 64,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 6,
    "task_specific_params": {
        "translation_en_to_de": {"prefix": "de: ", "num_beams": 3, "max_length": 9}
    },
}
CONFIGS = {
    "marian": _2017 | {"model_type": "marian", "activation_function": "swish"},
    "bart": _2017 | _BYTES | {"model_type": "bart"},
    "t5": _T5,
    "flan": _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
}
_SENTENCES = {
    "source": ["the cat sat on a mat", "a dog got up at noon", "cats and dogs: 6 of them"],
    "target": ["die Katze sitzt da", "ein Hund steht auf", "Katzen und Hunde"],
}


class RandomTensors:
    """Makes whichever tensors a family asks for. transformers checks their names, by loading them."""

    def __init__(self):
        self.made = {}

    def __contains__(self, name):
        return name == "final_logits_bias"

    def get(self, name, *shape):
        values = np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape) * 0.3
        self.made[name] = (values + ("norm" in name.lower() and "weight" in name)).astype(
            np.float32
        )
        return InMemory(self.made[name])


def write(folder, name):
    config, search = CONFIGS[name], {}
    if name == "marian":
        last = _write_marian_tokenizer(folder) - 1
        config = config | {
            "vocab_size": last + 1,
            "eos_token_id": 0,
            "pad_token_id": last,
            "decoder_start_token_id": last,
        }
        search = {
            "bad_words_ids": [[last]],
            "forced_eos_token_id": 0,
            "renormalize_logits": True,
            "num_beams": 2,
            "max_length": 9,
        }
    else:
        tiny.tokenizer().save(str(folder / "tokenizer.json"))
    if name == "bart":
        search = {
            "forced_bos_token_id": 2,
            "forced_eos_token_id": tiny.END,
            "no_repeat_ngram_size": 2,
        }
    search |= {key: value for key, value in config.items() if key.endswith("_token_id")}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps(search))
    tensors = RandomTensors()
    family, shape = family_of(Settings(config))
    family.read_weights(shape, tensors)
    save_file(tensors.made, folder / "model.safetensors", {"format": "pt"})
    return folder


def _write_marian_tokenizer(folder):
    pieces = set()
    for side, sentences in _SENTENCES.items():
        model = io.BytesIO()
        settings = {"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences), model_writer=model, **settings
        )
        (folder / f"{side}.spm").write_bytes(model.getvalue())
        splitter = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        pieces |= set(map(splitter.id_to_piece, range(3, len(splitter))))
    listed = ["</s>", "<unk>", ">>de<<", ">>nl<<", *sorted(pieces), "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(listed)}))
    return len(listed)
