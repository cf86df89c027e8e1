"""Carries the page's requests through a notebook's kernel, so that it needs no port."""

from typing import Any

from ..support.extras import require
from . import WEB
from .models import ModelList
from .routes import REQUESTS, route


def widget_for(models: ModelList, page: str) -> Any:
    anywidget = require("anywidget", "notebook", "Showing the explorer in a notebook")
    module = (WEB / "widget.js").read_text("utf-8")
    widget = type("Explorer", (anywidget.AnyWidget,), {"_esm": module})()

    def answer(_: object, message: dict[str, Any], buffers: object) -> None:
        name = message["route"]
        # The page itself is sent on request, so that it is not saved into the notebook.
        status, content = (
            route(models, name, message["body"])[1]() if name in REQUESTS else (200, page.encode())
        )
        widget.send({"id": message["id"], "status": status, "text": content.decode()})

    widget.on_msg(answer)
    return widget
