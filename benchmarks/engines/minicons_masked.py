import torch
from minicons.scorer import MaskedLMScorer


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        torch.set_num_threads(threads)
        self.scorer = MaskedLMScorer(model)
        self.scorer.tokenizer.batch_encode_plus = self.scorer.tokenizer  # gone in transformers 5

    def pairs(self, pairs: list[tuple[str, str]], batch: int = 1) -> list[float]:
        sentences = [sentence for pair in pairs for sentence in pair]
        options = {"reduction": lambda x: -x.sum().item(), "PLL_metric": "within_word_l2r"}
        return [
            total
            for start in range(0, len(sentences), batch)
            for total in self.scorer.sequence_score(sentences[start : start + batch], **options)
        ]
