"""Gets a folder ready for a run: a new one, or the one that it holds unfinished."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..checkpoints.folder import CONFIG
from ..core.config import Config, variant_entries
from ..display.text import quantity
from ..engine.loading import locate_model, open_weights, read_family, read_prompt_reader
from ..engine.weight_edits import copy_model_files
from ..io.text_files import TextFile
from ..io.writing import refuse_to_replace
from ..support import machine
from ..support.errors import InputError
from .corpus import Corpus, write_tokens
from .model_files import write_model_files
from .recipe import Recipe, checked_ingredients
from .run_folder import RunFolder, RunState
from .tasks import TASKS


def plan(files: Sequence[TextFile], given: dict[str, Any]) -> RunState:
    if bool(files) == ("task" in given):
        raise InputError("Give either text files to learn from, or a --task.")
    if files and not any(chunk.strip() for file in files for chunk in file.chunks()):
        raise InputError(
            f"The corpus is empty: there is no text in {', '.join(f.name for f in files[:5])}."
        )
    if "start_from" not in given:
        return RunState(Recipe.checked(given, None))
    base = locate_model(given["start_from"], given.get("revision"))
    config = read_family(base)[1]
    if "bos" not in given:
        given = given | {"bos": read_prompt_reader(base, config).default_bos}
    return RunState(Recipe.checked(given, config))


def prepare(
    folder: RunFolder,
    files: Sequence[TextFile],
    recipe: Recipe,
    micro_batches: int,
    on_cpu: bool,
    progress: bool | None,
) -> None:
    """Write the config, tokenizer and tokens. A batch is split into `micro_batches` parts."""
    base = locate_model(recipe.start_from, recipe.revision) if recipe.start_from else None
    replaced = [path.resolve() for path in folder.own_files()]
    inputs = [*(file.path for file in files), *([base / CONFIG] if base else [])]
    if any(path.resolve() in replaced for path in inputs):
        raise InputError(
            f"Training in {folder.path} would replace its own input. Choose another --out."
        )
    refuse_to_replace(*folder.own_files(), models=False)  # such as one that is standard input
    folder.refuse_open_files()
    folder.refuse_foreign_snapshots(recipe)
    with folder.preparing() as draft:
        if base:
            variant = variant_entries(read_family(base)[1].family, recipe.without)
            copy_model_files(base, draft.work, **variant)
        elif recipe.task:
            write_model_files(recipe, [TASKS[recipe.task].alphabet], draft.work)
        else:
            chunks = (chunk for file in files for chunk in file.chunks())
            write_model_files(recipe, chunks, draft.work)
        family, config = read_family(draft.work)
        if base:
            tensors = open_weights(base)
            family.read_weights(config, tensors)  # refuses damaged ones
            tensors.check_unused()
        if on_cpu:
            _check_memory(config, -(-recipe.batch_size // micro_batches) * recipe.context)
        reader = read_prompt_reader(draft.work, config)
        write_tokens(files, reader, draft.tokens, recipe.special, progress)
        if not recipe.task:
            Corpus.in_file(draft.tokens, reader, recipe)  # refuses one that is too short


def check_same_run(
    saved: Mapping[str, Any], files: Sequence[TextFile], given: Mapping[str, Any]
) -> None:
    recipe = asdict(Recipe(**saved["recipe"]))
    if "without" in given:  # a task, or the model that was fine-tuned, may lack more
        named = checked_ingredients(given["without"])
        given = {
            **given,
            "without": recipe["without"] if set(named) <= set(recipe["without"]) else named,
        }
    for name, value in given.items():
        if recipe.get(name) != value:
            raise InputError(
                f"The run to resume has {name} {_shown(recipe.get(name))}, not {_shown(value)}. Leave "
                "that out, or begin a new run from its model with --from."
            )
    digests = [entry["sha256"] for entry in saved["inputs"]]
    if files and [file.digest() for file in files] != digests:
        names = ", ".join(entry["file"] for entry in saved["inputs"][:5])
        raise InputError(
            f"The run to resume learned from other text ({names}, as it was then). "
            "Name no file to go on with that."
        )


def _shown(setting: object) -> str:
    return (",".join(setting) or "nothing") if isinstance(setting, tuple) else repr(setting)


def _check_memory(config: Config, rows: int) -> None:
    """A low estimate: weights, gradients and two moments, and the saved activations."""
    d = config.d_model
    weights = config.vocab_size * d + config.n_layers * d * (2 * d + 2 * config.d_mlp)
    kept = rows * (3 * config.vocab_size + config.n_layers * (8 * d + 2 * config.d_mlp))
    if (needed := 4 * (4 * weights + kept)) > (free := machine.available_memory()):
        raise InputError(
            f"Training this would take over {quantity(needed, 'B')}, and {quantity(free, 'B')} of "
            "memory is free. Use a smaller model or --context, or split each batch with --accumulate."
        )
