"""Ways to ask what happened inside a model.

Every result displays itself in a notebook, converts with `np.asarray`, and with the `plot` extra
saves a figure: `result.save("figure.svg")`.
"""

import lazy_loader


__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
