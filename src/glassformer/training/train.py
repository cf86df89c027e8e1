"""A whole run, from text files to a model's folder."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from ..checkpoints.tensors import open_tensor_file
from ..core.weights import Tensors
from ..engine.loading import locate_model, open_weights, read_family, read_prompt_reader
from ..io.text_files import opened_all
from ..support import checks
from ..support.errors import GlassformerError, InputError, warn
from ..support.progress import progress_bar
from .corpus import Corpus, TaskTexts
from .learner import DivergedError, Learner
from .live_model import Learning, LiveModel, Untrained
from .preparation import check_same_run, plan, prepare
from .ranks import Ranks, joined
from .recipe import RecipeOptions, given_options
from .run_folder import RunFolder, RunState
from .tasks import TASKS


@dataclass(frozen=True)
class TrainingReport:
    """A run's step, losses (in nats per token) and sample text at a checkpoint."""

    step: int
    steps: int
    loss: float | None  # of the last batch
    held_out_loss: float | None
    sample: str | None  # None from a run that had already finished, or from a rank above 0
    accuracy: float | None = None  # of a task, on held-out texts


def train(
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    resume: bool = False,
    overwrite: bool = False,
    accumulate: int = 1,
    backend: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    encoding: str | None = None,
    progress: bool | None = None,
    report: Callable[[TrainingReport], object] | None = None,
    **recipe: Unpack[RecipeOptions],
) -> TrainingReport:
    """Train a GPT-2 on text files or a task, or fine-tune a model, and save it in the folder `out`.

    Args:
        resume: Continue from the folder's last checkpoint, with its settings.
        overwrite: Replace a model that the folder holds.
        accumulate: Split each batch into this many micro-batches, to save memory.
        backend: "native", "numpy" or "torch". The default is native, unless the device or the
            precision needs torch.
        device: "cpu", "cuda" or "mps". The default is "cuda" if there is one.
        report: Called with a `TrainingReport` at each checkpoint.
        task: "copy" or "sort", which bring their own texts and settings. `files` is then empty.
        without: Ingredients that the model is to lack, by the names that `Without` takes.
        untied: Give a new model an unembedding of its own.
        start_from: A hub name or folder to fine-tune, at `revision` if that is given.
        tokenizer: "chars" (the default), "gpt2", or "bpe", which learns `vocab_size` tokens.
        n_layers: With `n_heads`, `d_model` and `d_mlp`, the shape of a new model.
        context: Tokens in a training window.
        steps: Optimizer steps, each on `batch_size` windows.
        learning_rate: The peak, reached after `warmup` steps and followed by cosine decay.
        clip: The largest gradient norm; 0 turns clipping off.
        held_out: The share of the text, at its end, that is kept for evaluation.
        checkpoint_every: Steps between checkpoints.
        keep_every: Steps between snapshots, which stay in `out/step-N`.
        special: False reads `<|endoftext|>` in the text as its characters, not as that token.
        bos: Begin every window with the start token. Default: if the model's tokenizer does.
        **recipe: Also `decay_to`, `weight_decay`, `dropout`, `init_deviation`, `precision` and `seed`.
    """
    given = given_options(recipe)
    accumulate = checks.whole("accumulate", accumulate, 1)
    if resume and overwrite:
        raise InputError("resume and overwrite cannot go together.")
    folder = RunFolder(Path(os.path.expanduser(out)))  # noqa: PTH111 (Path's can raise)
    with ExitStack() as stack:
        ranks = stack.enter_context(joined(device, backend))
        sources = stack.enter_context(opened_all(files, encoding))
        if ranks.is_first:
            stack.enter_context(folder.claimed())
        if resume and (record := folder.finished()):
            check_same_run(record, sources, given)
            return _report(record, None)
        is_resumed = resume and folder.state.exists()
        if is_resumed:
            state = folder.read_state()
            check_same_run(state.described(), sources, given)
        else:
            state = plan(sources, given)
        ops = ranks.open(backend, state.recipe.precision, threads)
        if state.recipe.batch_size < (micro_batches := ranks.count * accumulate):
            raise InputError(
                f"A batch of {state.recipe.batch_size} windows cannot be split into "
                f"{micro_batches} parts."
            )
        ranks.barrier()  # every rank reads the folder before rank 0 writes to it
        if ranks.is_first and not is_resumed:
            if not overwrite:
                folder.refuse_if_occupied()
            if resume:
                warn(f"{folder.path} has no checkpoint, so the run starts afresh.")
            prepare(folder, sources, state.recipe, micro_batches, ranks.device == "cpu", progress)
            state.inputs = [{"file": file.name, "sha256": file.digest()} for file in sources]
        ranks.barrier()
        if not folder.tokens.exists():
            raise InputError(
                f"{folder.tokens} is missing. On several machines, all must see the same --out."
            )
        if "mask" in state.recipe.without and ranks.is_first:
            warn(
                "Without the mask, training sees the tokens that it is to predict, and its loss means "
                "little. The held-out figures are measured with those tokens hidden."
            )
        if ops.name == "torch":
            stack.enter_context(_on_torch())
        learner = _learner(folder, state, ops, ranks, accumulate, is_resumed)
        folder.check_files(state, learner.data.size)
        try:
            return _Run(folder, state, learner, ranks, report).complete(progress)
        except DivergedError as error:
            raise GlassformerError(
                f"{error} The last good checkpoint stays in {folder.results}."
            ) from None


@contextmanager
def _on_torch() -> Iterator[None]:
    import torch

    try:
        with torch.random.fork_rng(devices=[]):  # dropout seeds torch's generator
            yield
    except torch.OutOfMemoryError:
        raise InputError(
            "The GPU's memory is full. Split each batch with --accumulate, or use --precision bf16."
        ) from None


def _report(record: dict[str, Any], sample: str | None) -> TrainingReport:
    losses = record["loss"], record["held_out_loss"]
    return TrainingReport(
        record["step"], record["recipe"]["steps"], *losses, sample, record.get("accuracy")
    )


def _learner(
    folder: RunFolder,
    state: RunState,
    ops: Learning,
    ranks: Ranks,
    accumulate: int,
    is_resumed: bool,
) -> Learner:
    recipe, saved = state.recipe, open_tensor_file(folder.state) if is_resumed else None
    tensors: Tensors
    if saved is not None:
        tensors = saved
    elif recipe.start_from:
        tensors = open_weights(locate_model(recipe.start_from, recipe.revision))
    else:
        tensors = Untrained(recipe)
    reader = read_prompt_reader(folder.work, read_family(folder.work)[1])
    data = (
        TaskTexts(TASKS[recipe.task], reader, recipe)
        if recipe.task
        else Corpus.in_file(folder.tokens, reader, recipe)
    )
    learner = Learner(
        LiveModel(reader, tensors, ops), data, recipe, state.history, ranks, accumulate
    )
    if saved is not None:
        learner.restore(dict(saved.items()))
    return learner


@dataclass(frozen=True)
class _Run:
    folder: RunFolder
    state: RunState
    learner: Learner
    ranks: Ranks
    report: Callable[[TrainingReport], object] | None

    def complete(self, progress: bool | None) -> TrainingReport:
        state, recipe, is_first = self.state, self.state.recipe, self.ranks.is_first
        latest = self._checkpoint()
        self._snapshot()
        with progress_bar("Training", recipe.steps, "step", is_first and progress) as bar:
            bar.update(state.step)
            for step in range(state.step + 1, recipe.steps + 1):
                loss = self.learner.step()
                bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                bar.update()
                if step % recipe.checkpoint_every == 0 or step == recipe.steps:
                    bar.clear()
                    latest = self._checkpoint()
                self._snapshot()
        self.ranks.barrier()
        if is_first:
            self.folder.finish()
        return latest

    def _snapshot(self) -> None:
        recipe, step = self.state.recipe, self.state.step
        is_due = recipe.keep_every and (step % recipe.keep_every == 0 or step == recipe.steps)
        if is_due and self.ranks.is_first:
            self.folder.save_snapshot(step, self.learner.weights())

    def _checkpoint(self) -> TrainingReport:
        """Evaluate, save and report. A model whose loss is not finite is never saved."""
        state, learner = self.state, self.learner
        learner.evaluate()
        if not self.ranks.is_first:
            return _report(state.described(), None)
        self.folder.save(state, learner.weights(), learner.moments())
        is_read = self.report or state.step == state.recipe.steps
        latest = _report(state.described(), learner.sample() if is_read else None)
        if self.report:
            self.report(latest)
        return latest
