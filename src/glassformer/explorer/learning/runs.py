"""The runs that an explorer holds. A run that has been dropped is trained again from its recipe."""

import shutil
from pathlib import Path

import xxhash

from ..view import View
from .run import Run, RunRecipe

MOST_RUNS = 40  # enough for a class. Each takes up to 25 MB
_SLICE_SECONDS = 0.25


class Runs:
    """With a `folder`, they outlast the process."""

    def __init__(self, most: int = MOST_RUNS, folder: Path | None = None) -> None:
        self._most, self._folder = most, folder
        self._runs: dict[RunRecipe, Run] = {}  # the most recently used last

    def named(self, name: str, text: str | None) -> Run:
        recipe = RunRecipe.named(name, text)
        run = self._runs.get(recipe) or Run(recipe, self._folder_for(recipe))
        others = [item for item in self._runs.items() if item[0] != recipe]
        self._runs = dict([*others, (recipe, run)][-self._most :])
        return run

    def wanted(self, view: View) -> list[tuple[Run, int]]:
        """The view's run and any that it is compared with, each with the step that it asks for."""
        return [(self.named(name, view.text), step) for name, step in view.runs]

    def is_behind(self, view: View) -> bool:
        """Whether the view needs training. This may be asked from another thread."""
        for name, step in view.runs:
            run = self._runs.get(RunRecipe.named(name, view.text))
            if run is None or not run.has_reached(step):
                return True
        return False

    def advance(self, view: View) -> bool:
        """Trains for a slice of time. Gives whether the view then has all that it asks for."""
        behind = [(run, step) for run, step in self.wanted(view) if not run.has_reached(step)]
        for run, step in behind[:1]:
            run.advance(step, _SLICE_SECONDS)
        return all(run.has_reached(step) for run, step in behind)

    def _folder_for(self, recipe: RunRecipe) -> Path | None:
        if self._folder is None:
            return None
        own = self._folder / xxhash.xxh64_hexdigest(ascii(recipe).encode())
        others = (path for path in self._folder.iterdir() if path != own)
        for path in sorted(others, key=lambda path: -path.stat().st_mtime)[self._most - 1 :]:
            shutil.rmtree(path)
        return own
