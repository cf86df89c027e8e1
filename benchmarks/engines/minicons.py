import torch
from minicons.scorer import IncrementalLMScorer


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        torch.set_num_threads(threads)
        self.scorer = IncrementalLMScorer(model)

    def generate(self, prompts, tokens: int) -> None:
        self.surprisal(["Only to warm up."])

    def surprisal(self, sentences: list[str], batch: int = 16) -> list[float]:
        options = {"surprisal": True, "bos_token": True, "bow_correction": True}
        return [
            sum(value for _, value in scores)
            for start in range(0, len(sentences), batch)
            for scores in self.scorer.token_score(sentences[start : start + batch], **options)
        ]
