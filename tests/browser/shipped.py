"""A built site's models, opened by the library."""

import json
import re

import numpy as np
import pytest

from glassformer.engine.portable import Portable
from glassformer.explorer.site.worker import SAMPLES
from glassformer.lens.circuits.baselines import keep_samples


def manifest_of(site):
    page = (site / "index.html").read_text("utf-8")
    return json.loads(re.search('id="site">(.*?)</script>', page)[1])


def open_shipped(site, name, folder):
    """On the portable kernels, which are the ones that a browser gets."""
    manifest = manifest_of(site)
    for file, parts in (manifest["models"][name] | manifest["lowBytes"][name]).items():
        (folder / file).write_bytes(b"".join((site / part["url"]).read_bytes() for part in parts))
    portable = Portable(folder)
    portable.add_low_bytes((folder / "low_bytes").read_bytes())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLASSFORMER_ISA", "baseline")
        model = portable.open()
    if (folder / SAMPLES).exists():
        with np.load(folder / SAMPLES) as arrays:
            keep_samples(model, dict(arrays))
    return model
