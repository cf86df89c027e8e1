"""Writes a site: the page, a prepared tour, and the runtime and models in parts of known hash."""

import base64
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ...backends import open_backend
from ...core.capabilities import require_support, supports
from ...engine.model import Model, reader_of
from ...engine.portable import open_portable, write_portable
from ...io.writing import new_folder
from ...lens.circuits.baselines import measured_samples
from ...support.errors import InputError
from ...tokenizers.browser import for_browser
from ...tokenizers.huggingface import HuggingFaceTokenizer
from ...tour import STOPS
from .. import WEB
from ..export import embeddable_json
from ..models import ModelList, ModelSource
from ..routes import route
from . import runtime
from .worker import FACTS, SAMPLES

PROMPT = "Canadians are friendly and"  # as in state.js
PART_BYTES = 4_000_000  # the step of the progress bar, and the most that an interruption loses
MOST_MODEL_BYTES = 600_000_000  # a browser holds a model twice, in a memory of at most 4 GB

_HEAD = """\
<meta name="referrer" content="no-referrer">
    <meta http-equiv="Content-Security-Policy" content="default-src 'self'; img-src 'self' data: blob:">
    <script type="application/json" id="site">{}</script>
    """


def write_site(
    models: Iterable[Model], path: str | os.PathLike[str], report: Callable[[str], object]
) -> None:
    """A link with no model opens the first. An encoder-decoder among them is for Translate."""
    runtime.check_tools()
    with new_folder(path) as site, tempfile.TemporaryDirectory() as work:
        folders, translator = {}, None
        for number, model in enumerate(models):
            report(f"Rounding {model.name} to 8 bits.")
            if supports(model.config, "translate"):
                if translator or not getattr(reader_of(model), "directions", None):
                    raise InputError(
                        f"Translate takes one model that translates, not {model.name}."
                    )
                translator = model.name
            else:
                require_support(model.config, "site")
            folders[model.name] = Path(work, str(number))
            _write_model(model, folders[model.name])
        choices = [name for name in folders if name != translator]
        if not choices:
            raise InputError("A site needs a decoder-only model too, such as --model gpt2.")

        shutil.copytree(WEB, site, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for name in ("licences", "parts", "prepared"):
            (site / name).mkdir()
        _prepare_tour(folders[choices[0]], choices, site / "prepared")
        report("Fetching Pyodide, and compiling the kernels.")
        manifest = {
            "runtime": _in_parts(runtime.gather(Path(work), site / "licences"), site),
            "models": {name: _in_parts(own.iterdir(), site) for name, own in folders.items()},
            "choices": choices,
            "translator": translator,
        }
        _write_page(site, manifest)


def _write_model(model: Model, folder: Path) -> None:
    if not isinstance(model.tokenizer, HuggingFaceTokenizer):
        raise InputError(f"{model.name} has no tokenizer.json, which a browser needs.")
    folder.mkdir()
    write_portable(model, folder)
    if (size := sum(file.stat().st_size for file in folder.iterdir())) > MOST_MODEL_BYTES:
        raise InputError(
            f"{model.name} is {size / 1e6:,.0f} MB in 8 bits, and a site's models may be up to "
            f"{MOST_MODEL_BYTES / 1e6:.0f} MB each."
        )
    if supports(model.config, "why"):
        np.savez(folder / SAMPLES, **measured_samples(open_portable(folder, open_backend())))
    (folder / FACTS).write_text(embeddable_json(for_browser(model.tokenizer)), "ascii")


def _prepare_tour(folder: Path, names: list[str], prepared: Path) -> None:
    """The answers that a visitor gets while the model is on its way, from the same rounded weights."""
    model = open_portable(folder, open_backend())
    models = ModelList([ModelSource(name, name, None, lambda: model) for name in names])
    requests = {
        "model": ("model", {}),
        "map": ("view", {"prompt": PROMPT, "page": "map"}),
        **{str(n): ("view", {"prompt": PROMPT, "stop": n}) for n in range(1, len(STOPS) + 1)},
    }
    for name, (kind, body) in requests.items():
        status, answer = route(models, kind, json.dumps(body))[1]()
        if status != 200:
            raise InputError(json.loads(answer)["error"])
        (prepared / f"{name}.json").write_bytes(answer)


def _in_parts(files: Iterable[Path], site: Path) -> dict[str, list[dict[str, Any]]]:
    """A part is named by its hash, so a browser keeps those that a later build leaves the same."""
    listed: dict[str, list[dict[str, Any]]] = {}
    for path in sorted(files):
        listed[path.name] = []
        with path.open("rb") as file:
            while data := file.read(PART_BYTES):
                url = f"parts/{hashlib.sha256(data).hexdigest()[:24]}.bin"
                (site / url).write_bytes(data)
                listed[path.name].append({"url": url, "size": len(data), "hash": _hash(data)})
    return listed


def _write_page(site: Path, manifest: dict[str, Any]) -> None:
    """The service worker must stand at the top, and lists the small files that it is to keep."""
    page = (site / "index.html").read_text("utf-8")
    page = page.replace("<title>", _HEAD.format(embeddable_json(manifest)) + "<title>")
    (site / "index.html").write_text(page, "utf-8")
    (site / ".nojekyll").touch()
    keeper = (site / "site/offline.js").rename(site / "offline.js")
    small = [p for p in sorted(site.rglob("*")) if p.suffix in (".js", ".css", ".json", ".html")]
    names = [path.relative_to(site).as_posix() for path in small if path != keeper]
    edition = _hash(b"".join(path.read_bytes() for path in small))
    source = keeper.read_text("utf-8").replace("FILES = []", f"FILES = {embeddable_json(names)}")
    keeper.write_text(f"{source}// {edition}\n", "utf-8")


def _hash(data: bytes) -> str:
    return base64.b64encode(hashlib.sha256(data).digest()).decode()
