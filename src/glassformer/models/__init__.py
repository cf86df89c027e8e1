"""One file for each family of models: its config, its weights' names and its forward pass."""

from . import gpt2, gpt_neo, gpt_neox, llama
from .family import checked

# By the model_type in config.json.
FAMILIES = {
    "gpt2": checked(gpt2),
    "gpt_neo": checked(gpt_neo),
    "gpt_neox": checked(gpt_neox),
    "llama": checked(llama),
}
