"""Tables as people save them: CSV, TSV or xlsx, under titles, with either decimal mark."""

from calibra.interfaces.table.files import read_table
from calibra.interfaces.table.table import Table

__all__ = ["Table", "read_table"]
