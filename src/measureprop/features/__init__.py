"""Speech features: functions on samples, and the recipes that a Labeller takes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
