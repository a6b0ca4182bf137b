"""Parse a file into a typed frame, detecting its format, dialect and layout.

`raw` cuts a file into batches of data rows, `columns` parses each column, and `table` joins them.
"""

from fastmlp.tables.messages import TableError, TableWarning
from fastmlp.tables.reading.options import ReadOptions
from fastmlp.tables.reading.table import read_table

__all__ = ["ReadOptions", "TableError", "TableWarning", "read_table"]
