"""A transformer language model you can see through.

    import glassformer as gf

    model = gf.load("gpt2")
    model.generate("Canadians are friendly and", seed=1).text

The names here are the public interface. Modules below this one may change between releases.
"""

import lazy_loader

from .engine.running import replaying  # noqa: F401 (it notes the model's code before any patch)

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
