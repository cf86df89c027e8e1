"""Tiny masked models with seeded random weights. All have a WordPiece tokenizer."""

import json
import string

import tokenizers
from safetensors.numpy import save_file

from glassformer.core.config import Settings
from glassformer.models import family_of

from .tiny_seq2seq import RandomTensors

SPECIAL = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"]
FIRST, LAST, MASK = 2, 3, 4
PIECES = [*SPECIAL, "the", "cat", "sat", "dog", ".", *string.ascii_lowercase]
PIECES += [f"##{letter}" for letter in string.ascii_lowercase]

_SHARED = {"vocab_size": len(PIECES), "max_position_embeddings": 32, "pad_token_id": 1}
_BERT = {
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_attention_heads": 4,
    "num_hidden_layers": 3,
}
CONFIGS = {
    "bert": _BERT,
    "roberta": _BERT | {"type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "distilbert": {"dim": 24, "hidden_dim": 40, "n_heads": 4, "n_layers": 3},
    "modernbert": _BERT | {"local_attention": 4, "local_rope_theta": 50},
}


def write(folder, name):
    config = _SHARED | CONFIGS[name] | {"model_type": name}
    (folder / "config.json").write_text(json.dumps(config))
    pieces = {piece: index for index, piece in enumerate(PIECES)}
    tokenizers.BertWordPieceTokenizer(pieces).save(str(folder / "tokenizer.json"))
    tensors = RandomTensors()
    family, shape = family_of(Settings(config))
    family.read_weights(shape, tensors)
    save_file(tensors.made, folder / "model.safetensors", {"format": "pt"})
    return folder
