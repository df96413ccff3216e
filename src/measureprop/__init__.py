"""Graph-based semi-supervised learning: give it a few labels, and it labels the rest."""

from importlib.metadata import version

import lazy_loader

__version__ = version("measureprop")

# Names are imported on first use, so that `measureprop --help` doesn't wait for scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
