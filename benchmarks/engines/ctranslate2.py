import json
from collections.abc import Sequence

import ctranslate2
import numpy as np

from . import Floats, Ids, converted_path


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        folder = converted_path(model, "ct2")
        if not (folder / "model.bin").exists():
            ctranslate2.converters.TransformersConverter(model).convert(str(folder), force=True)
        self.pieces = json.loads((folder / "vocabulary.json").read_text(encoding="utf-8"))
        self.generator = ctranslate2.Generator(
            str(folder),
            compute_type={"f32": "float32", "int8": "int8"}[precision],
            intra_threads=threads,
        )

    def generate(self, prompts: Sequence[Ids], tokens: int) -> int:
        results = self.generator.generate_batch(
            [[self.pieces[i] for i in prompt] for prompt in prompts],
            max_length=tokens,
            min_length=tokens,
            include_prompt_in_result=False,  # so that the prompt is read in one pass
        )
        return sum(len(result.sequences_ids[0]) for result in results)

    def score(self, ids: Ids) -> Floats:
        (result,) = self.generator.score_batch([[self.pieces[i] for i in ids]])
        return np.array(result.log_probs, np.float32)

    def logits(self, ids: Ids) -> Floats:
        return np.array(self.generator.forward_batch([list(ids)]))[0]
