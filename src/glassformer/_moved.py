"""A pickle names each class by its module, so modules that have moved keep their old names too."""

import sys
from importlib import import_module

_MOVED = {
    "core.errors": "support.errors",
    "engine.marked": "engine.marked_prompts",
    "engine.reloading": "engine.loading",
    "engine.trace": "engine.traces.trace",
    "engine.tracing": "engine.traces.recording",
    "lens.circuit": "lens.circuits.circuit",
    "lens.examples": "lens.features.examples",
    "lens.grid": "lens.display.grid",
    "lens.means": "lens.interventions.means",
    "lens.shown": "lens.display.coloured_text",
    "lens.sweep": "lens.interventions.sweep",
}
for old, new in _MOVED.items():
    sys.modules[f"{__package__}.{old}"] = import_module(f".{new}", __package__)
