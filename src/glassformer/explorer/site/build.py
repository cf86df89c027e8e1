"""Writes a site: the page, a prepared tour, and the runtime and models in parts of known hash."""

import base64
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.capabilities import require_support, supports
from ...engine.model import Model, reader_of
from ...engine.portable import write_portable
from ...io.writing import new_folder, updated_folder
from ...lens.circuits.baselines import measured_samples
from ...support.errors import InputError
from ...tokenizers.browser import for_browser
from ...tokenizers.huggingface import HuggingFaceTokenizer
from .. import WEB
from ..course.files import Course
from ..export import embeddable_json
from ..models import ModelList, ModelSource
from . import runtime
from .prepared import write_prepared
from .worker import FACTS, SAMPLES

PART_BYTES = 4_000_000  # the step of the progress bar, and the most that an interruption loses
MOST_MODEL_BYTES = 600_000_000  # in 8 bits. Why needs four times that, and a tab has 4 GB

_HEAD = """\
<meta name="referrer" content="no-referrer">
    <meta http-equiv="Content-Security-Policy" content="default-src 'self'; img-src 'self' data: blob:">
    <script type="application/json" id="site">{}</script>
    """


def write_site(
    models: Iterable[Model],
    path: str | os.PathLike[str],
    course: Course,
    report: Callable[[str], object],
    has_low_bytes: bool = True,
) -> None:
    """A link with no model opens the first. An encoder-decoder among them is for Translate."""
    runtime.check_tools()
    earlier = _earlier_site(Path(path).expanduser())
    output = updated_folder(path, earlier) if earlier else new_folder(path)
    with output as site, tempfile.TemporaryDirectory() as work:
        shutil.copytree(WEB, site, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for name in ("licences", "parts", "prepared"):
            (site / name).mkdir()
        files, low_bytes, translator = {}, {}, None
        choices: dict[str, Model] = {}
        for number, model in enumerate(models):
            report(f"Packing {model.name}.")
            if not supports(model.config, "translate"):
                require_support(model.config, "site")
                choices[model.name] = model
            elif translator or not getattr(reader_of(model), "directions", None):
                raise InputError(f"Translate takes one model that translates, not {model.name}.")
            else:
                translator = model.name
            folder, second = Path(work, str(number)), Path(work, "low_bytes")
            _write_model(model, folder, second)
            files[model.name] = _in_parts(folder.iterdir(), site)
            if has_low_bytes:
                low_bytes[model.name] = _in_parts([second], site)
        if not choices:
            raise InputError("A site needs a decoder-only model too, such as --model gpt2.")

        report("Preparing the tour and the exercises.")
        sources = [ModelSource.given(name, model) for name, model in choices.items()]
        sources = [replace(source, is_given=False) for source in sources]
        prepared = write_prepared(ModelList(sources, course=course), site / "prepared")
        report("Fetching Pyodide, and compiling the kernels.")
        manifest = {
            "runtime": _in_parts(runtime.gather(Path(work), site / "licences"), site),
            "models": files,
            "lowBytes": low_bytes,
            "choices": list(choices),
            "course": course.text,
            "prepared": prepared,
            "translator": translator,
        }
        _write_page(site, manifest)


def _earlier_site(site: Path) -> list[Path]:
    """The files that an earlier build wrote there, by its own lists."""
    try:
        page = (site / "index.html").read_text("utf-8")
        (manifest,) = re.findall('id="site">(.*)</script>', page)
        (small,) = re.findall(r"FILES = (\[.*\])", (site / "offline.js").read_text("utf-8"))
        large = re.findall(r"parts/\w+\.bin|prepared/[\w-]+\.json", manifest)
        listed = {*json.loads(small), *large}
    except (OSError, ValueError):
        return []
    found = (file.relative_to(site) for file in site.rglob("*"))
    return [name for name in found if name.as_posix() in listed]


def _write_model(model: Model, folder: Path, low_bytes: Path) -> None:
    if not isinstance(model.tokenizer, HuggingFaceTokenizer):
        raise InputError(f"{model.name} has no tokenizer.json, which a browser needs.")
    folder.mkdir()
    write_portable(model, folder, low_bytes)
    if (size := sum(file.stat().st_size for file in folder.iterdir())) > MOST_MODEL_BYTES:
        raise InputError(
            f"{model.name} is {size / 1e6:,.0f} MB in 8 bits, and a site's models may be up to "
            f"{MOST_MODEL_BYTES / 1e6:.0f} MB each."
        )
    if model.config.kind == "decoder-only" and supports(model.config, "why"):
        np.savez(folder / SAMPLES, **measured_samples(model))
    (folder / FACTS).write_text(embeddable_json(for_browser(model.tokenizer)), "ascii")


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
    # The model can stand in for the exercises' views.
    names = [name for name in names if not name.startswith("prepared/view-")]
    edition = _hash(b"".join(path.read_bytes() for path in small))
    source = keeper.read_text("utf-8").replace("FILES = []", f"FILES = {embeddable_json(names)}")
    keeper.write_text(f"{source}// {edition}\n", "utf-8")


def _hash(data: bytes) -> str:
    return base64.b64encode(hashlib.sha256(data).digest()).decode()
