"""Tiny models whose tokenizers have the pipelines of Llama 2, Mistral and Gemma."""

import json
import string

import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from . import tiny

WORDS = ["▁The", "▁cat", "▁sat", "▁Rome", "▁in", "▁the", "▁,", "ing"]
SPECIALS = ["<unk>", "<s>", "</s>"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ '[' + m.role[0] + '] ' + m.content + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}[a]{% endif %}"
    "{% if enable_thinking is false %}!{% endif %}"
)
# For each layout: how its pipeline treats spaces, and its entries in tokenizer_config.json.
LAYOUTS = {
    "prepend": ("prepend", {"tokenizer_class": "PreTrainedTokenizerFast"}),
    "llama2": ("prepend", {"tokenizer_class": "LlamaTokenizer", "legacy": False}),
    "metaspace": ("first", {"tokenizer_class": "PreTrainedTokenizerFast"}),
    "legacy": ("always", {"tokenizer_class": "LlamaTokenizer", "legacy": True}),
    "mistral": ("prepend", {"tokenizer_class": "LlamaTokenizer", "legacy": False}),
    "gemma": ("replace", {"tokenizer_class": "PreTrainedTokenizerFast"}),
}


def tokenizer(spaces):
    merges = list(dict.fromkeys((w[:n], w[n]) for w in WORDS for n in range(1, len(w))))
    fallbacks = [f"<0x{byte:02X}>" for byte in range(256)]
    letters = "▁" + string.ascii_letters + string.digits + ",."
    pieces = [*SPECIALS, *fallbacks, *("".join(pair) for pair in merges), *letters]
    vocab = {piece: token for token, piece in enumerate(pieces)}
    model = tokenizers.models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True)
    result = tokenizers.Tokenizer(model)
    replace = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if spaces == "replace":
        result.normalizer = replace
    elif spaces == "prepend":
        result.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), replace])
    else:
        result.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=spaces, split=False)
    if spaces != "replace":
        steps.append(decoders.Strip(" ", 1))
    result.decoder = decoders.Sequence(steps)
    result.add_special_tokens(SPECIALS)
    result.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return result


def write(folder, layout):
    spaces, settings = LAYOUTS[layout]
    made = tokenizer(spaces)
    sizes = {"vocab_size": made.get_vocab_size(), "bos_token_id": 1, "eos_token_id": 2}
    tiny.write(folder, model_type="mistral" if layout == "mistral" else "llama", **sizes)
    made.save(str(folder / "tokenizer.json"))
    names = dict(zip(("unk_token", "bos_token", "eos_token"), SPECIALS, strict=True))
    entries = settings | names | {"chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(entries))
    return folder
