"""Everything that fits a method without some of its labels: to choose, calibrate or check."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
