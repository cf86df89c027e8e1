"""Writes the config and tokenizer of the model that is to be trained, in the Hugging Face layout."""

import json
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..checkpoints.folder import CONFIG
from ..checkpoints.locate import locate
from ..checkpoints.special_tokens import KNOWS_START
from ..core.config import variant_entries
from ..tokenizers.characters import END
from .recipe import Recipe

if TYPE_CHECKING:
    import tokenizers


def write_model_files(recipe: Recipe, chunks: Iterable[str], target: Path) -> None:
    """The vocabulary is that of the text in `chunks`."""
    if recipe.special:  # its name is no part of the language
        chunks = (part for chunk in chunks for part in chunk.split(END))
    end: int | None
    if recipe.tokenizer == "chars":
        end = _write_characters(chunks, target / "tokenizer.json")
        size = end + 1
    else:
        tokenizer = _tokenizer(recipe, chunks)
        tokenizer.add_special_tokens([END])
        tokenizer.save(str(target / "tokenizer.json"))
        size, end = tokenizer.get_vocab_size(), tokenizer.token_to_id(END)
    settings: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    settings |= {"bos_token": END, "eos_token": END}
    settings |= {"model_max_length": recipe.context, "clean_up_tokenization_spaces": False}
    _write(target / "tokenizer_config.json", settings)
    _write(target / CONFIG, new_config(recipe, size, end))


def _write_characters(chunks: Iterable[str], path: Path) -> int:
    """Needs no library, so that a browser can save its model. Gives the id of the end token."""
    characters = sorted(reduce(set[str].union, chunks, set[str]()))
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    vocabulary = {character: token for token, character in enumerate(characters)}
    # Split first, or a character that is unknown later would shift the offsets of the rest.
    each = {
        "type": "Split",
        "pattern": {"Regex": r"[\s\S]"},
        "behavior": "Isolated",
        "invert": False,
    }
    entries = {
        "version": "1.0",
        "added_tokens": [{"id": len(characters), "content": END, "special": True, **flags}],
        "pre_tokenizer": each,
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    _write(path, dict.fromkeys(("truncation", "padding", "normalizer", "post_processor")) | entries)
    return len(characters)


def new_config(recipe: Recipe, vocab_size: int, end: int | None) -> dict[str, Any]:
    config = {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "dtype": "float32",
        "n_layer": recipe.n_layers,
        "n_head": recipe.n_heads,
        "n_embd": recipe.d_model,
        "n_inner": recipe.d_mlp,
        "n_positions": recipe.context,
        "vocab_size": vocab_size,
        KNOWS_START: recipe.bos,
        "tie_word_embeddings": not recipe.untied,
        **dict.fromkeys(("bos_token_id", "eos_token_id"), end),
        **dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), recipe.dropout),
    }
    return config | variant_entries("gpt2", recipe.without)


def _tokenizer(recipe: Recipe, chunks: Iterable[str]) -> "tokenizers.Tokenizer":
    import tokenizers  # which a browser lacks

    if recipe.tokenizer == "gpt2":
        return tokenizers.Tokenizer.from_file(str(locate("gpt2", "tokenizer") / "tokenizer.json"))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=recipe.vocab_size - 1, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(chunks, trainer)
    return tokenizer


def _write(path: Path, entries: dict[str, Any]) -> None:
    path.write_text(json.dumps(entries, indent=2) + "\n", encoding="ascii")
