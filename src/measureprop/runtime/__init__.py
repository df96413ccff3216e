"""Where work runs: threads, memory, the cache, the disk and MPI ranks."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
