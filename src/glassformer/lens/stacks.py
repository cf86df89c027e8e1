"""Names the places in any kind of model: its stacks, their attentions, and positions."""

from typing import Literal, TypeAlias

from ..core.edits import Positions
from ..core.marks import MASK, EncodedPrompt
from ..engine.model import Model, runner_of
from ..engine.traces.recording import positions_in
from ..support import checks
from ..support.errors import InputError

Stack: TypeAlias = Literal["decoder", "encoder", "cross"]

ATTENTIONS = {
    "encoder": "encoder.blocks.*.attn",
    "decoder": "blocks.*.attn",  # a model of one stack has only this, even if it is masked
    "cross": "blocks.*.cross_attn",
}
PATTERNS = {stack: f"{name}.pattern" for stack, name in ATTENTIONS.items()}


def attentions_of(model: Model, stack: str) -> list[str]:
    """For each layer, what the names of its attention's taps begin with."""
    known = [own for own, name in ATTENTIONS.items() if f"{name.replace('*', '0')}.z" in model.taps]
    if model.config.kind == "masked" and stack == "encoder":
        stack = "decoder"
    name = ATTENTIONS[checks.choice("The kind of attention", stack, known)]
    return [tap.name.removesuffix(".z") for tap in runner_of(model).taps(f"{name}.z")]


def attention_of(model: Model, stack: str, layer: int) -> str:
    names = attentions_of(model, stack)
    return names[checks.index("layer", layer, len(names))]


def stack_of(tap: str) -> Stack:
    if tap.startswith("encoder."):
        return "encoder"
    return "cross" if ".cross_attn" in tap else "decoder"


def part_label(stack: Stack, kind: str, layer: int, index: int | None = None) -> str:
    """Such as "head 9.9", "cross head 3.1" or "encoder mlp 2"."""
    place = f"{kind} {layer}" if index is None else f"{kind} {layer}.{index}"
    return place if stack == "decoder" else f"{stack} {place}"


def chosen_positions(model: Model, prompt: EncodedPrompt, pos: Positions) -> list[int]:
    """As `positions_in`, for a lens that is about the prediction."""
    positions = positions_in(prompt, pos)
    if MASK in prompt.marks and set(positions) == {len(prompt) - 1}:
        raise InputError(
            f"pos={pos!r} is the {model.tokenizer.token_text(prompt.ids[-1])} that ends the prompt, "
            f"and a masked model predicts at its mask. Use pos={MASK!r}."
        )
    return positions
