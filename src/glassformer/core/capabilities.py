"""What each kind of model can do. Every refusal, and the table in the docs, comes from here."""

from ..support.checks import listing
from ..support.errors import InputError
from .config import Config, Kind
from .edits import EditsOfEach, edits_of_each, taken_away

_FEATURES: dict[tuple[Kind, ...], str] = {
    ("decoder-only", "encoder-decoder", "masked"): (
        "next logits trace attention logit_lens gradients saliency sweep patch attribution_patch "
        "nearest ov qk parameters attribute attribute_attention why path_patch means head_scores"
    ),
    ("decoder-only", "encoder-decoder"): "generate score",
    ("decoder-only", "masked"): "surprisal cloze pairs suite word_vectors",
    ("encoder-decoder",): "translate",
    ("decoder-only",): (
        "perplexity chat serve explore explain site bench train edges circuit "
        "composition harvest top_examples with_sae unembed(linear=True) "
        "with_weights(W_E) with_weights(W_U)"
    ),
}
CAPABILITIES = {name: kinds for kinds, names in _FEATURES.items() for name in names.split()}

# Features that take the stream to be a sum of writes, and information to flow only forwards.
_NEEDS = {name: {"residual", "mask"} for name in ("why", "edges", "circuit", "path_patch")}
_NEEDS |= {name: {"residual"} for name in ("attribute", "attribute_attention", "composition")}
# They also read these ingredients' weights, which an edit leaves as they were.
_IN_WEIGHTS = {"norm", "mlp"}
# These take a decoder's blocks to be GPT-2's, with a norm before each sublayer and one at the end.
_PRE_NORM_ONLY = {"explore", "explain", "site", "train", "edges", "circuit", "composition"}
_PRE_NORM_ONLY |= {"unembed(linear=True)", "with_weights(W_E)", "with_weights(W_U)"}


def supports(config: Config, feature: str) -> bool:
    if getattr(config, "post_norm", False) and feature in _PRE_NORM_ONLY:
        return False
    return config.kind in CAPABILITIES[feature] and _NEEDS.get(feature, set()).isdisjoint(
        config.without
    )


def require_support(config: Config, feature: str, edits: EditsOfEach = ()) -> None:
    if needs := _NEEDS.get(feature):
        taken = set(taken_away(edits_of_each(edits)(0)))
        if missing := needs & set(config.without) or (needs | _IN_WEIGHTS) & taken:
            raise InputError(
                f"{feature} cannot follow a model without its {min(missing)}. Use sweep or patch, "
                "which only run the model."
            )
    if config.kind in CAPABILITIES[feature] and not supports(config, feature):
        raise InputError(
            f"{feature} needs a norm before each sublayer, and this {config.family} has them after. "
            "Its family's other sizes have them before."
        )
    if not supports(config, feature):
        article = "an" if config.kind[0] == "e" else "a"
        others = [name for name in CAPABILITIES if supports(config, name)]
        raise InputError(
            f"{feature} is for {listing(CAPABILITIES[feature], 'and')} models, and this "
            f"{config.family} is {article} {config.kind} model. It works with {listing(others, 'and')}."
        )
