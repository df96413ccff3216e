"""The `Dataset`, and the named data sets. Each is a class of settings whose `load` returns one."""

from measureprop.core.dataset import Dataset

__all__ = ["Dataset"]
