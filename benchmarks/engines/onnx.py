"""python -m benchmarks.engines.onnx MODEL FILE: exports transformers' model, in float32."""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM


class Logits(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        length = ids.shape[1]
        mask = torch.full((1, 1, length, length), -torch.inf).triu(1)
        return self.model(ids, attention_mask=mask, use_cache=False).logits


if __name__ == "__main__":
    name, path = sys.argv[1:]
    partial = Path(path).with_suffix(".partial")
    torch.onnx.export(
        Logits(name).eval(),
        (torch.arange(8)[None],),
        partial,
        input_names=["ids"],
        output_names=["logits"],
        dynamic_axes={"ids": {1: "pos"}, "logits": {1: "pos"}},
        dynamo=False,
    )
    partial.rename(path)
