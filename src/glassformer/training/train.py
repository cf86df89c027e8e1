"""A whole run, from text files to a model's folder."""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from ..backends import open_torch
from ..checkpoints.tensors import open_tensor_file
from ..core.weights import Tensors
from ..engine.loading import locate_model, open_weights
from ..io.text_files import opened
from ..support import checks
from ..support.errors import GlassformerError, InputError, warn
from ..support.extras import require
from ..support.foreign import as_python
from ..support.progress import progress_bar
from .corpus import TokenFile
from .recipe import RecipeOptions
from .run_folder import RunFolder, RunState
from .trainable import LiveModel, Untrained

if TYPE_CHECKING:
    from .learner import Learner
    from .ranks import Ranks

_TOKENS_TESTED_ON_THE_WAY, _TOKENS_TESTED_AT_THE_END = 8192, 2**20


@dataclass(frozen=True)
class TrainingReport:
    """A run's step, losses (in nats per token) and sample text at a checkpoint."""

    step: int
    steps: int
    loss: float | None  # of the last batch
    held_out_loss: float | None
    sample: str | None  # None from a run that had already finished, or from a rank above 0


def train(
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    resume: bool = False,
    overwrite: bool = False,
    accumulate: int = 1,
    device: str | None = None,
    threads: int | None = None,
    encoding: str | None = None,
    progress: bool | None = None,
    report: Callable[[TrainingReport], object] | None = None,
    **recipe: Unpack[RecipeOptions],
) -> TrainingReport:
    """Train a GPT-2 on text files, or fine-tune a model, and save it in the folder `out`.

    Args:
        resume: Continue from the folder's last checkpoint, with its settings.
        overwrite: Replace a model that the folder holds.
        accumulate: Split each batch into this many micro-batches, to save memory.
        device: "cpu", "cuda" or "mps". The default is "cuda" if there is one.
        report: Called with a `TrainingReport` at each checkpoint.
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
        **recipe: Also `weight_decay`, `dropout`, `precision` and `seed`, as in `glassformer train`.
    """
    checks.keywords(recipe, RecipeOptions)
    accumulate = checks.whole("accumulate", accumulate, 1)
    if resume and overwrite:
        raise InputError("resume and overwrite cannot go together.")
    torch = require("torch", "torch", "Training")
    require("matplotlib", "torch", "Training")
    from .preparation import check_same_run, plan, prepare
    from .ranks import joined

    given = {key: as_python(value) for key, value in recipe.items() if value is not None}
    if isinstance(given.get("start_from"), os.PathLike):
        given["start_from"] = str(given["start_from"])
    folder = RunFolder(Path(os.path.expanduser(out)))  # noqa: PTH111 (Path's can raise)
    with ExitStack() as stack:
        ranks = stack.enter_context(joined(device))
        open_torch("f32", threads, ranks.device)
        names = [files] if isinstance(files, str | os.PathLike) else files
        sources = [stack.enter_context(opened(name, encoding)) for name in names]
        if ranks.is_first:
            stack.enter_context(folder.claimed())
        if resume and (record := folder.finished()):
            check_same_run(record, sources, given)
            return TrainingReport(
                record["step"], record["step"], record["loss"], record["held_out_loss"], None
            )
        is_resumed = resume and folder.state.exists()
        if is_resumed:
            state = folder.read_state()
            check_same_run(state.described(), sources, given)
        else:
            state = plan(sources, given)
        if state.recipe.batch_size < (micro_batches := ranks.count * accumulate):
            raise InputError(
                f"A batch of {state.recipe.batch_size} windows cannot be split into "
                f"{micro_batches} parts."
            )
        ranks.barrier()  # every rank reads the folder before rank 0 writes to it
        if ranks.is_first and not is_resumed:
            _refuse_to_replace(folder, overwrite)
            if resume:
                warn(f"{folder.path} has no checkpoint, so the run starts afresh.")
            prepare(folder, sources, state.recipe, micro_batches, ranks.device == "cpu", progress)
            state.inputs = [{"file": file.name, "sha256": file.digest()} for file in sources]
        ranks.barrier()
        if not folder.tokens.exists():
            raise InputError(
                f"{folder.tokens} is missing. On several machines, all must see the same --out."
            )
        stack.enter_context(torch.random.fork_rng(devices=[]))  # dropout seeds torch's generator
        stack.enter_context(torch.enable_grad())
        try:
            learner = _learner(folder, state, ranks, accumulate, is_resumed)
            return _Run(folder, state, learner, ranks, report).complete(progress)
        except torch.OutOfMemoryError:
            raise InputError(
                "The GPU's memory is full. Split each batch with --accumulate, or use --precision bf16."
            ) from None


def _refuse_to_replace(folder: RunFolder, overwrite: bool) -> None:
    if not overwrite and (found := folder.occupants()):
        resumable = "Go on with --resume, replace" if folder.state.exists() else "Replace"
        raise InputError(
            f"{folder.path} already holds a model or a part of one ({found[0].name}). {resumable} it "
            "with --overwrite, or choose another --out."
        )


def _learner(
    folder: RunFolder, state: RunState, ranks: "Ranks", accumulate: int, is_resumed: bool
) -> "Learner":
    from .learner import Learner

    recipe, saved = state.recipe, open_tensor_file(folder.state) if is_resumed else None
    tensors: Tensors
    if saved is not None:
        tensors = saved
    elif recipe.start_from:
        tensors = open_weights(locate_model(recipe.start_from, recipe.revision))
    else:
        tensors = Untrained(recipe.n_layers, recipe.seed)
    model = LiveModel(folder.work, tensors, open_torch(recipe.precision, None, ranks.device))
    learner = Learner(model, recipe, ranks, accumulate)
    if saved is not None:
        learner.restore(state.step, dict(saved.items()))
    return learner


class _Run:
    def __init__(
        self,
        folder: RunFolder,
        state: RunState,
        learner: "Learner",
        ranks: "Ranks",
        report: Callable[[TrainingReport], Any] | None,
    ) -> None:
        self._folder, self._state, self._learner = folder, state, learner
        self._ranks, self._report = ranks, report
        self._corpus = TokenFile(folder.tokens, learner.model.reader, state.recipe)
        if state.tokens not in (0, self._corpus.size):
            raise InputError(
                f"{folder.tokens} is damaged: it has {self._corpus.size:,} of {state.tokens:,} tokens."
            )
        state.tokens = self._corpus.size
        folder.check_files(state)

    def complete(self, progress: bool | None) -> TrainingReport:
        state, recipe, is_first = self._state, self._state.recipe, self._ranks.is_first
        latest = self._checkpoint()
        self._snapshot()
        with progress_bar("Training", recipe.steps, "step", is_first and progress) as bar:
            bar.update(state.step)
            for step in range(state.step + 1, recipe.steps + 1):
                loss = self._finite(self._learner.learn(step, self._corpus.batch(step)), step)
                state.history.losses.append(loss)
                bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                bar.update()
                if step % recipe.checkpoint_every == 0 or step == recipe.steps:
                    bar.clear()
                    latest = self._checkpoint()
                self._snapshot()
        self._ranks.barrier()
        if is_first:
            self._folder.finish()
        return latest

    def _snapshot(self) -> None:
        recipe, step = self._state.recipe, self._state.step
        is_due = recipe.keep_every and (step % recipe.keep_every == 0 or step == recipe.steps)
        if is_due and self._ranks.is_first:
            self._folder.save_snapshot(step, self._learner.weights())

    def _checkpoint(self) -> TrainingReport:
        """Evaluate, save and report. A model whose loss is not finite is never saved."""
        state, learner = self._state, self._learner
        step = state.step
        sample = None
        is_last = step == state.recipe.steps
        most = _TOKENS_TESTED_AT_THE_END if is_last else _TOKENS_TESTED_ON_THE_WAY
        windows = self._corpus.held_out(most)
        evaluated = windows or self._corpus.batch(step)[:1].tolist()
        loss = self._finite(learner.evaluate(evaluated), step)
        if windows:
            state.history.held_out[step] = loss
        if self._ranks.is_first:
            self._folder.save(state, learner.weights(), learner.moments())
            sample = (
                learner.sample(self._corpus.sample_prompt()) if self._report or is_last else None
            )
        described = state.described()
        latest = TrainingReport(
            step, state.recipe.steps, described["loss"], described["held_out_loss"], sample
        )
        if self._report and self._ranks.is_first:
            self._report(latest)
        return latest

    def _finite(self, loss: float, step: int) -> float:
        if math.isfinite(loss):
            return loss
        raise GlassformerError(
            f"The loss or its gradient became NaN or infinite at step {step:,}. The usual cause is too "
            f"high a --learning-rate, here {self._state.recipe.learning_rate:g}. The last good "
            f"checkpoint stays in {self._folder.results}."
        )
