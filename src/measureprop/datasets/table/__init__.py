"""Reading a user's own table."""

from measureprop.datasets.table.source import UserTable

__all__ = ["UserTable"]
