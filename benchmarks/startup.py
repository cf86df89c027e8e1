"""From the start of a process to its first token, and the most memory that it takes."""

import time
from statistics import median

from .launching import launch
from .report import Setup, progress, ratio, table

PROMPT = "Canadians are friendly and"
TRANSFORMERS = """
import sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
name, threads, prompt, tokens = sys.argv[1:]
torch.set_num_threads(int(threads))
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
inputs = tokenizer(prompt, return_tensors="pt")
out = model.generate(**inputs, max_new_tokens=int(tokens), min_new_tokens=int(tokens), do_sample=True)
print(tokenizer.decode(out[0, inputs.input_ids.shape[1]:]), flush=True)
"""


def run(setup: Setup) -> dict[str, str]:
    def command(engine: str, tokens: int) -> list[str]:
        if engine == "transformers f32":
            return ["-c", TRANSFORMERS, setup.model, str(setup.threads), PROMPT, str(tokens)]
        flags = f"--precision {engine.split()[1]} --threads {setup.threads} --max-tokens {tokens}"
        flags += " --no-echo --ignore-eos --seed 1"
        return ["-m", "glassformer", "generate", PROMPT, "--model", setup.model, *flags.split()]

    engines = ["transformers f32", "Glassformer f32", "Glassformer f16", "Glassformer int8"]
    seconds: dict[str, list[float]] = {engine: [] for engine in engines}
    for engine in engines[1:]:
        launch(command(engine, 1))  # so that the packed weights are cached
    peaks = {engine: [launch(command(engine, n))[1] for n in (128, 1019)] for engine in engines[1:]}
    peaks[engines[0]] = [launch(command(engines[0], 128))[1]]
    for _ in range(setup.rounds):
        for engine in engines:
            time.sleep(3)  # a virtual machine hands freed memory back, and is slow to get it again
            seconds[engine].append(launch(command(engine, 1))[0])
            progress(f"start  {engine}  {seconds[engine][-1]:.2f} s")
    rows = [
        [
            engine,
            f"{median(seconds[engine]):.2f} s",
            ratio(seconds[engines[0]], seconds[engine]) if engine != engines[0] else "",
            *[*(f"{peak / 1e6:.0f} MB" for peak in peaks[engine]), ""][:2],
        ]
        for engine in engines
    ]
    header = [
        "Engine",
        "To first token",
        "As fast as transformers",
        "Peak, 128 tokens",
        "Peak, full context",
    ]
    return {"startup": table(header, rows)}
