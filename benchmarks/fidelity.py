"""int8's fidelity in both of its forms, whichever this processor takes by default."""

from contextlib import ExitStack
from dataclasses import replace

import glassformer as gf
from glassformer.backends._kernels import Cpu, instruction_sets

from .peers import SMOLLM2, TRANSFORMERS, fidelities
from .report import Setup, table
from .workers import Entrant, Worker

MODELS = ("gpt2", SMOLLM2, "EleutherAI/pythia-70m")


def run(setup: Setup) -> dict[str, str]:
    forms = {}
    for name in reversed(instruction_sets()):  # so that each form ends with its fastest
        bits = 16 if "pairs" in Cpu(name, 1).format("int8").name else 8
        forms[bits] = Entrant(
            f"{bits}-bit inputs", "glassformer", "int8", {"GLASSFORMER_ISA": name}
        )
    text, rows = gf.load_tokenizer(setup.model).decode(setup.text), []
    for model in MODELS:
        own = replace(setup, model=model, text=gf.load_tokenizer(model).encode(text))
        with ExitStack() as stack:
            entrants = [TRANSFORMERS, *forms.values()]
            found = fidelities(
                {e: stack.enter_context(Worker(e, model, own.threads)) for e in entrants}, own
            )
        cells = (f"{found[e][0]:.5f}, {found[e][1]:.1%}" for e in forms.values())
        rows.append([model.rpartition("/")[2], *cells])
    return {"fidelity": table(["KL, top-1", *(entrant.name for entrant in forms.values())], rows)}
