"""ik_llama.cpp, through its `llama-bench` program, which times itself."""

import json
import os
import subprocess
from collections.abc import Sequence

from . import Ids
from .llamacpp import gguf_file

PROGRAM_VARIABLE = "GLASSFORMER_LLAMA_BENCH"


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        program = os.environ[PROGRAM_VARIABLE]
        self.command = [program, "-m", gguf_file(model, precision), "-t", threads, "-r", 1]
        usage = subprocess.run([program, "--help"], capture_output=True, text=True, check=False)
        if "-rtr" in usage.stdout + usage.stderr:  # ik_llama.cpp's repacking, its fastest way
            self.command += ["-rtr", 1]

    def seconds(self, prompts: Sequence[Ids], tokens: int) -> float:
        """Of reading the prompt, or else of generating, which leaves out its short prompt."""
        (prompt,) = prompts
        sizes = ["-p", len(prompt), "-n", 0] if tokens == 1 else ["-p", 0, "-n", tokens]
        arguments = list(map(str, [*self.command, *sizes, "-o", "json"]))
        output = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
        (result,) = json.loads(output[output.index("[") :])
        return result["avg_ns"] / 1e9
