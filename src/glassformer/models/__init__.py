"""One file for each family of models: its config, its weights' names and its forward pass."""

from dataclasses import replace

from ..core.config import INGREDIENTS, VARIANT, Config, Settings
from . import (
    bart,
    bert,
    bloom,
    gemma2,
    gemma3,
    gpt2,
    gpt_neo,
    gpt_neox,
    llama,
    marian,
    modernbert,
    opt,
    qwen3,
    t5,
    xglm,
)
from .family import Family, Weights, checked, relative
from .llama import read_mistral, read_qwen2

# By the model_type in config.json.
FAMILIES = {
    "gpt2": checked(gpt2),
    "gpt_neo": checked(gpt_neo),
    "gpt_neox": checked(gpt_neox),
    "opt": checked(opt),
    "xglm": checked(xglm),
    "bloom": checked(bloom),
    "llama": checked(llama),
    "mistral": relative(llama, read_mistral, (1, 2)),
    "qwen2": relative(llama, read_qwen2, (None, None)),
    "qwen3": checked(qwen3),
    "gemma2": checked(gemma2),
    "gemma3_text": checked(gemma3),
    "marian": checked(marian),
    "bart": checked(bart),
    "t5": checked(t5),
    "bert": checked(bert),
    **dict.fromkeys(
        ("roberta", "xlm-roberta", "camembert"),
        relative(bert, bert.read_roberta, bert.START_AND_END_IDS),
    ),
    "modernbert": checked(modernbert),
    "distilbert": relative(bert, bert.read_distilbert, bert.START_AND_END_IDS),
}
# Checkpoints that hold a text model beside others, by that model's family.
_MULTIMODAL = {"gemma3": "gemma3_text"}


def text_model_of(settings: Settings) -> Settings:
    kind = _MULTIMODAL.get(str(settings.get("model_type")))
    if kind is None:
        return settings
    settings.refuse("quantization_config")
    return settings.within("text_config").but(model_type=kind)


def family_of(settings: Settings) -> tuple[Family[Config, Weights], Config]:
    settings = text_model_of(settings)
    if settings.get("model_type") == VARIANT:
        return _variant_of(settings)
    # The earliest GPT-2 checkpoints were saved before configs had a model_type.
    family = settings.choice("model_type", "gpt2" if settings.get("n_embd") else None, FAMILIES)
    settings.refuse("quantization_config")
    return family, family.read_config(settings)


def _variant_of(settings: Settings) -> tuple[Family[Config, Weights], Config]:
    family, listed = settings.choice("variant_of", None, FAMILIES), settings.get("without")
    if not isinstance(listed, list) or not all(name in INGREDIENTS for name in listed):
        raise settings.error(
            f"without must list some of {', '.join(INGREDIENTS)}, not {listed!r:.80}."
        )
    config = family.read_config(settings.but(model_type=settings.get("variant_of")))
    return family, replace(config, without=tuple(listed))
