"""OpenVINO, on transformers' own graph. It has no KV cache here, so it is timed only at reading."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import Floats, Ids, converted_path, logprobs_of

sys.modules["openvino_telemetry"] = None  # without it, OpenVINO and NNCF report to nobody


def has_bf16() -> bool:
    import openvino as ov

    return "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        import openvino as ov

        settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
        if precision != "int8":  # which takes the best that the processor has
            settings["INFERENCE_PRECISION_HINT"] = precision
        self.all_logits, self.last_logits = (
            ov.Core().compile_model(_graph(model, precision == "int8", kept), "CPU", settings)
            for kept in (0, 1)
        )

    def generate(self, prompts: Sequence[Ids], tokens: int) -> int:
        (ids,) = map(list, prompts)
        for _ in range(tokens):
            ids.append(self.last_logits(np.array([ids]), share_outputs=True)[0].argmax())
        return tokens

    def score(self, ids: Ids) -> Floats:
        return logprobs_of(self.all_logits(np.array([ids]), share_outputs=True)[0][0], ids)

    def logits(self, ids: Ids) -> Floats:
        return self.all_logits(np.array([ids]))[0][0]


def _graph(model: str, is_int8: bool, logits_to_keep: int) -> Path:
    import openvino as ov

    path = converted_path(model, f"{'int8' if is_int8 else 'f32'}.{logits_to_keep}.xml")
    if path.exists():
        return path
    if is_int8:  # as optimum-intel does by default; the inputs are then rounded as it runs
        import nncf

        graph = nncf.compress_weights(ov.Core().read_model(_graph(model, False, logits_to_keep)))
    else:
        graph = _traced(model, logits_to_keep)
    ov.save_model(graph, path, compress_to_fp16=False)
    return path


def _traced(model: str, logits_to_keep: int):
    import openvino as ov
    import torch
    from transformers import AutoModelForCausalLM

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)

        def forward(self, ids):
            positions = torch.arange(ids.shape[1])[None]
            is_visible = (positions <= positions.T)[None, None]
            options = {"use_cache": False, "logits_to_keep": logits_to_keep}
            return self.inner(
                ids, attention_mask=is_visible, position_ids=positions, **options
            ).logits

    return ov.convert_model(Logits().eval(), example_input=torch.arange(8)[None], input=[1, -1])
