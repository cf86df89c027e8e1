import pandas

import glassformer as gf


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        self.model = gf.load(model, precision=precision, backend="native", threads=threads)

    def pairs(self, pairs: list[tuple[str, str]]) -> list[float]:
        table = pandas.DataFrame(pairs, columns=["good", "bad"])
        scored = gf.pairs_table(self.model, table, unit="nats", progress=False)
        return scored[["good_surprisal", "bad_surprisal"]].to_numpy().ravel().tolist()
