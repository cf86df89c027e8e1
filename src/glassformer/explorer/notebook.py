"""The explorer, served from a thread of this process."""

import secrets
from collections.abc import Iterable
from html import escape
from typing import Any

from ..engine.model import Model
from ..lens.features.examples import TopExamples
from ..server.listening import Background, address_of, listen
from ..support.errors import InputError
from ..support.foreign import as_list, is_list
from ..tokenizers.tokenizer import checked_text
from .app import create_app, link
from .models import Harvest, ModelList

_running: dict[tuple[object, ...], tuple[Background, str, str]] = {}


class Explorer:
    """A running explorer. It displays inline in a notebook, and `url` opens it in a browser."""

    def __init__(self, url: str, server: Background) -> None:
        self.url, self._server = url, server

    def close(self) -> None:
        """Stop serving, and let go of the model."""
        for name in [name for name, (server, *_) in _running.items() if server is self._server]:
            del _running[name]
        self._server.stop()

    def __repr__(self) -> str:
        return f"<Explorer at {self.url}>"

    def _repr_html_(self) -> str:
        url = escape(self.url)
        return (
            f'<iframe src="{url}" title="Glassformer" allow="clipboard-write" '
            'style="width:100%;height:720px;border:0"></iframe>'
            f'<a href="{url}" target="_blank" rel="noreferrer">Open in its own tab</a>'
        )


def explore(
    model: Model | Iterable[Model],
    prompt: str | None = None,
    *,
    examples: Harvest | Iterable[Harvest] = (),
) -> Explorer:
    """Serve the explorer on 127.0.0.1 from a background thread, until `Explorer.close`.

    Args:
        model: A model from `load`, or several to switch among.
        prompt: The text that the page opens with.
        examples: Harvests of top examples, or their files, for the Why page to show.
    """
    models: list[Any] = as_list(model, "a list of models") if is_list(model) else [model]
    if not models or not all(isinstance(one, Model) for one in models):
        raise InputError(
            f"explore takes a model from gf.load, or a list of them, not {model!r:.60}."
        )
    text = None if prompt is None else checked_text(prompt)
    is_one = isinstance(examples, TopExamples) or not is_list(examples)
    harvests: list[Any] = [examples] if is_one else as_list(examples, "a list of harvests")
    name = (*models, *harvests)  # so that running a cell again starts no second server
    if name not in _running:
        key = secrets.token_urlsafe(16)
        app = create_app(ModelList.of(models, harvests), key)
        listener = listen("127.0.0.1", 0)
        _running[name] = Background(app, listener), address_of(listener), key
    server, address, key = _running[name]
    return Explorer(link(address, key, text), server)
