import glassformer as gf


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        self.model = gf.load(model, precision=precision, backend="native", threads=threads)

    def translate(self, sentences: list[str], batch_size: int) -> list[tuple[str, int]]:
        """Each translation into German, with its number of tokens."""
        results = gf.translate(self.model, sentences, "de", batch_size=batch_size, progress=False)
        return [(result.text, len(result.ids)) for result in results]
