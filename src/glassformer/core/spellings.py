"""TransformerLens's spellings of the taps' names."""

import re
from collections.abc import Collection

from ..support.errors import InputError

# Its version 4 names the input and the output of every module.
_MODULE_END = re.compile(r"(blocks\.[^.]+\.|\*\.|)((?:\w+\.)*hook_(?:in|out|hidden_states))")
_SAME = {
    "embed.hook_out": "embed",
    "pos_embed.hook_out": "pos_embed",
    "hook_in": "resid_pre",
    "attn.hook_in": "ln1.out",
    "attn.q.hook_out": "attn.q",
    "attn.k.hook_out": "attn.k",
    "attn.v.hook_out": "attn.v",
    "attn.o.hook_in": "attn.z",
    "attn.o.hook_out": "attn_out",
    "attn.hook_hidden_states": "attn_out",
    "attn.hook_out": "attn_out",
    "mlp.hook_in": "ln2.out",
    "mlp.in.hook_out": "mlp.pre",
    "mlp.out.hook_in": "mlp.post",
    "mlp.out.hook_out": "mlp_out",
    "mlp.hook_out": "mlp_out",
    "hook_out": "resid_post",
    "unembed.hook_in": "ln_final.out",
    "unembed.hook_out": "logits",
}
_GATED = {"mlp.gate.hook_out": "mlp.pre", "mlp.in.hook_out": "mlp.pre_linear"}
# These have a tap's value. But an edit there reaches one module, and here all that read the tap.
_SHARED = {
    "ln1.hook_in": "resid_pre",
    "ln2.hook_in": "resid_mid",
    "attn.q.hook_in": "ln1.out",
    "attn.k.hook_in": "ln1.out",
    "attn.v.hook_in": "ln1.out",
    "mlp.in.hook_in": "ln2.out",
    "mlp.gate.hook_in": "ln2.out",
}


def canonical(name: object) -> str:
    """A name in Glassformer's spelling, unless that depends on the model and is left to `resolved`."""
    if not isinstance(name, str):
        raise InputError(f"A tap's name is a string such as 'blocks.0.attn.z', not {name!r}.")
    end = _MODULE_END.fullmatch(name) if "hook_" in name else None
    if end and end[2] in (_SAME | _GATED | _SHARED):
        return name
    name = name.replace("hook_unembed", "logits").replace("hook_", "")
    name = re.sub(r"^(blocks\.[^.]+\.)([qkv]_input)$", r"\1attn.\2", name)
    return name.replace("attn.attn_scores", "attn.scores")


def resolved(name: object, taps: Collection[str], *, to_edit: bool = False) -> str:
    """A name in Glassformer's spelling, for a model that has these taps."""
    name = canonical(name)
    end = _MODULE_END.fullmatch(name) if "hook_" in name else None
    if not end:
        return name
    block, kind = end.groups()
    known = _SAME | _SHARED | (_GATED if "blocks.0.mlp.pre_linear" in taps else {})
    target = known.get(kind, kind)
    if target in ("attn_out", "mlp_out") and "blocks.0.ln2_post.out" in taps:
        return name  # the module's output comes before a norm, and the tap after it
    if to_edit and kind in _SHARED:
        raise InputError(
            f"{name} has the value of {block}{target}, but an edit of that reaches everything that "
            "reads it. Name that tap, if this is what you mean."
        )
    return block + target
