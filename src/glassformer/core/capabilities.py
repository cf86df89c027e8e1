"""What each kind of model can do. Every refusal, and the table in the docs, comes from here."""

from ..support.checks import listing
from ..support.errors import InputError
from .config import Config, Kind

_FEATURES: dict[tuple[Kind, ...], str] = {
    ("decoder-only", "encoder-decoder", "masked"): (
        "next logits trace attention logit_lens gradients saliency sweep patch attribution_patch "
        "nearest ov qk parameters"
    ),
    ("decoder-only", "encoder-decoder"): "generate score",
    ("decoder-only", "masked"): "surprisal cloze pairs suite word_vectors",
    ("encoder-decoder",): "translate",
    ("decoder-only",): (
        "perplexity chat serve explore explain site bench train attribute why edges circuit "
        "path_patch means head_scores harvest top_examples with_sae unembed(linear=True) "
        "with_weights(W_E) with_weights(W_U)"
    ),
}
CAPABILITIES = {name: kinds for kinds, names in _FEATURES.items() for name in names.split()}


def supports(config: Config, feature: str) -> bool:
    return config.kind in CAPABILITIES[feature]


def require_support(config: Config, feature: str) -> None:
    if not supports(config, feature):
        article = "an" if config.kind[0] == "e" else "a"
        others = [name for name in CAPABILITIES if supports(config, name)]
        raise InputError(
            f"{feature} is for {listing(CAPABILITIES[feature], 'and')} models, and this "
            f"{config.family} is {article} {config.kind} model. It works with {listing(others, 'and')}."
        )
