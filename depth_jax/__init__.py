"""Fast metric depth from one photo.

Names load on first use, so that `depth-jax --help` and prediction do not pay for the training stack.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
