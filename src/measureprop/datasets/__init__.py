"""The `Dataset`, and its sources: each a dataclass of settings whose `load` returns one."""

from measureprop.core.dataset import Dataset

__all__ = ["Dataset"]
