import ctranslate2
from transformers import AutoTokenizer

from . import converted_path


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        folder = converted_path(model, "ct2")
        if not (folder / "model.bin").exists():
            ctranslate2.converters.TransformersConverter(model).convert(str(folder), force=True)
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        kind = {"f32": "float32", "int8": "int8"}[precision]
        self.translator = ctranslate2.Translator(
            str(folder), compute_type=kind, intra_threads=threads
        )

    def translate(self, sentences: list[str], batch_size: int) -> list[tuple[str, int]]:
        tokenizer = self.tokenizer
        prompts = (f"translate English to German: {sentence}" for sentence in sentences)
        results = self.translator.translate_batch(
            [tokenizer.convert_ids_to_tokens(tokenizer.encode(prompt)) for prompt in prompts],
            max_batch_size=batch_size,
            beam_size=4,
            max_decoding_length=299,
        )
        best = (result.hypotheses[0] for result in results)
        return [(tokenizer.convert_tokens_to_string(own), len(own) + 1) for own in best]
