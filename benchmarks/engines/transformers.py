from collections.abc import Sequence

import torch
from transformers import AutoModelForCausalLM

from . import Floats, Ids


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        dtype = {"f32": torch.float32}[precision]
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self.model = AutoModelForCausalLM.from_pretrained(model, dtype=dtype).eval()

    def generate(self, prompts: Sequence[Ids], tokens: int) -> int:
        ids = torch.tensor(prompts)
        with torch.inference_mode():
            out = self.model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=tokens,
                min_new_tokens=tokens,
                do_sample=False,
                pad_token_id=0,
            )
        return out.numel() - ids.numel()

    def score(self, ids: Ids) -> Floats:
        logits = torch.from_numpy(self.logits(ids))
        losses = torch.nn.functional.cross_entropy(
            logits[:-1], torch.tensor(ids[1:]), reduction="none"
        )
        return -losses.numpy()

    def logits(self, ids: Ids) -> Floats:
        with torch.inference_mode():
            return self.model(torch.tensor([ids]), use_cache=False).logits[0].numpy()
