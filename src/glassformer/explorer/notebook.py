"""The explorer from Python: in a notebook's cell, or served from a thread of this process."""

import secrets
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from ..core.edits import Edit, checked_edits
from ..engine.model import Model, runner_of
from ..lens.features.examples import TopExamples
from ..server.listening import Background, address_of, listen
from ..support.errors import InputError
from ..support.foreign import as_list, is_list
from ..tokenizers.tokenizer import checked_text
from ..training.tasks import TASKS
from ..training.trainer import Trainer
from .app import create_app, link
from .export import single_page
from .models import Harvest, ModelList
from .widget import widget_for

_running: dict[tuple[object, ...], tuple[Background, str, str]] = {}


class Explorer:
    """It displays itself in a notebook, with no port. Elsewhere, open its `url` in a browser."""

    def __init__(self, models: ModelList, prompt: str | None, name: tuple[object, ...]) -> None:
        self._models, self._prompt, self._name = models, prompt, name
        self._widgets: list[Any] = []

    @property
    def url(self) -> str:
        """Asking for it starts a server on 127.0.0.1, which explorers of the same models share."""
        if self._name not in _running:
            key, listener = secrets.token_urlsafe(16), listen("127.0.0.1", 0)
            server = Background(create_app(self._models, key), listener)
            _running[self._name] = server, address_of(listener), key
        _, address, key = _running[self._name]
        return link(address, key, self._prompt)

    def close(self) -> None:
        """Stop answering, in cells and at the `url`."""
        while self._widgets:
            self._widgets.pop().close()
        if self._name in _running:
            _running.pop(self._name)[0].stop()

    def __repr__(self) -> str:
        return f"<Explorer at {self.url}>"

    def _ipython_display_(self) -> None:
        from IPython.display import display

        page = single_page("notebook", urlsplit(link("", None, self._prompt)).query)
        self._widgets.append(widget_for(self._models, page))
        display(self._widgets[-1])  # type: ignore[no-untyped-call]


def explore(
    model: Model | Trainer | Iterable[Model],
    prompt: str | None = None,
    *,
    edits: Edit | Iterable[Edit] = (),
    examples: Harvest | Iterable[Harvest] = (),
) -> Explorer:
    """The explorer on a model. In a notebook it needs the `notebook` extra.

    Args:
        model: A model from `load`, several to switch among, or a `Trainer` as it is now.
        prompt: The text that the page opens with.
        edits: In force on every page, whose bars then show before and after.
        examples: Harvests of top examples, or their files, for the Why page to show.
    """
    if isinstance(model, Trainer):
        task = TASKS.get(model.recipe.task or "")
        prompt = task.prompt if task and prompt is None else prompt
        model = model.to_model()
    models: list[Any] = as_list(model, "a list of models") if is_list(model) else [model]
    if not models or not all(isinstance(one, Model) for one in models):
        raise InputError(
            f"explore takes a model from gf.load, or a list of them, not {model!r:.60}."
        )
    text, given = None if prompt is None else checked_text(prompt), tuple(checked_edits(edits))
    for one in models:
        runner_of(one).taps(edit.tap for edit in given)  # so that a wrong name is reported here
    is_one = isinstance(examples, TopExamples) or not is_list(examples)
    harvests: list[Any] = [examples] if is_one else as_list(examples, "a list of harvests")
    return Explorer(ModelList.of(models, harvests, given), text, (*models, *harvests, *given))
