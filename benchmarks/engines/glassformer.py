"""Glassformer through its public calls, with default sampling."""

import os
from collections.abc import Iterator, Sequence

import glassformer as gf

from . import Floats, Ids

TEMPERATURE_VARIABLE = "BENCHMARK_TEMPERATURE"


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        self.model = gf.load(model, precision=precision, backend="native", threads=threads)
        self.temperature = float(os.environ.get(TEMPERATURE_VARIABLE, "1"))

    def generate(self, prompts: Sequence[Ids], tokens: int) -> int:
        options = {"max_tokens": tokens, "temperature": self.temperature, "ignore_eos": True}
        completions = self.model.generate_many(prompts, **options)
        return sum(len(completion.ids) for completion in completions)

    def steps(self, prompt: Ids, tokens: int) -> Iterator[object]:
        return iter(self.model.stream(prompt, max_tokens=tokens, ignore_eos=True))

    def score(self, ids: Ids) -> Floats:
        return self.model.score(ids).logprobs

    def logits(self, ids: Ids) -> Floats:
        return self.model.logits(ids)

    def patch_heads(self, clean, corrupt, answers) -> Floats:
        return gf.lens.patch(self.model, clean, corrupt, answers, bos=True, progress=False).values

    def gradients(self, ids: Ids, answer: int) -> Floats:
        found = gf.lens.gradients(
            self.model, ids, answer, ["*.resid_pre", "*.attn.z", "*.mlp.post"]
        )
        return found["blocks.0.mlp.post"]

    def surprisal(self, sentences: list[str]) -> list[float]:
        results = gf.surprisal(self.model, sentences, unit="nats", correction="oh-schuler")
        return [result.total_corrected for result in results]
