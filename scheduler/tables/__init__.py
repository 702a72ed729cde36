"""The one reader and the one writer of tables, CSV or xlsx, as people really save them. Imports no Django.

    for row in Table(path, [Column("path", ("budget",)), Column("share"), Column("note", required=False)]):
        print(row.text("path"), row.percent("share"), row.get("note"))

Every fault is a `FileError` that names the file, the line and the cause. docs/files.md lists the forms and limits.
"""

from scheduler.tables.errors import FileError, Skipped
from scheduler.tables.header import Column, MissingColumns
from scheduler.tables.reader import Row, Table
from scheduler.tables.source import Source
from scheduler.tables.writer import CONTENT_TYPES, csv_lines, table_bytes, write_table

__all__ = [
    "CONTENT_TYPES",
    "Column",
    "FileError",
    "MissingColumns",
    "Row",
    "Skipped",
    "Source",
    "Table",
    "csv_lines",
    "table_bytes",
    "write_table",
]
