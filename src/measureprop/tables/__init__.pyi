from .encoder import TableEncoder as TableEncoder
from .source import Table as Table
from .source import read_table as read_table
