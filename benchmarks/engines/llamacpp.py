"""llama.cpp through its C interface, which leaves out the Python wrapper's own overhead."""

import ctypes
from collections.abc import Iterator, Sequence
from pathlib import Path

import llama_cpp as llama
import numpy as np

from . import Floats, Ids, converted_path, logprobs_of
from .gguf import write_gguf

CONTEXT = 1024
FILE_TYPES = {
    "f16": llama.LLAMA_FTYPE_MOSTLY_F16,
    "bf16": llama.LLAMA_FTYPE_MOSTLY_BF16,
    "int8": llama.LLAMA_FTYPE_MOSTLY_Q8_0,
}


class Adapter:
    def __init__(self, model: str, precision: str, threads: int, flash: bool = True) -> None:
        self.llama = llama.Llama(
            str(gguf_file(model, precision)),
            n_ctx=CONTEXT,
            n_batch=CONTEXT,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=flash,
            verbose=False,
        )
        self.batch = llama.llama_batch_init(CONTEXT, 0, 1)

    def generate(self, prompts: Sequence[Ids], tokens: int) -> int:
        (prompt,) = prompts
        return sum(1 for _ in self.steps(prompt, tokens))

    def steps(self, prompt: Ids, tokens: int) -> Iterator[int]:
        token = self.read(prompt, 0).argmax()
        yield token
        for step in range(tokens - 1):
            token = self.read([token], len(prompt) + step).argmax()
            yield token

    def score(self, ids: Ids) -> Floats:
        return logprobs_of(self.read(ids, 0, every_position=True), ids)

    def logits(self, ids: Ids) -> Floats:
        return self.read(ids, 0, every_position=True).copy()

    def forget(self, position: int) -> None:
        llama.llama_memory_seq_rm(llama.llama_get_memory(self.llama.ctx), 0, position, -1)

    def read(self, ids: Ids, position: int, every_position: bool = False) -> Floats:
        context, batch = self.llama.ctx, self.batch
        if position == 0:
            llama.llama_memory_clear(llama.llama_get_memory(context), False)
        batch.n_tokens = len(ids)
        for i, token in enumerate(ids):
            batch.token[i], batch.pos[i] = token, position + i
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
            batch.logits[i] = every_position or i == len(ids) - 1
        if llama.llama_decode(context, batch):
            raise RuntimeError("llama_decode failed")
        shape = (len(ids) if every_position else 1, self.llama.n_vocab())
        return np.ctypeslib.as_array(llama.llama_get_logits(context), shape)


def gguf_file(model: str, precision: str) -> Path:
    path = converted_path(model, f"{precision}.gguf")
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    if precision == "f32":
        write_gguf(model, partial)
    else:
        settings = llama.llama_model_quantize_default_params()
        settings.ftype = FILE_TYPES[precision]
        source = bytes(gguf_file(model, "f32"))
        if llama.llama_model_quantize(source, bytes(partial), ctypes.byref(settings)):
            raise RuntimeError(f"llama.cpp could not quantize {model} to {precision}")
    return partial.rename(path)
