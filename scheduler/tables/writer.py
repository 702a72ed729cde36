"""Exports in which users' text stays text: no spreadsheet runs it as a formula, and `Table` reads it back."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path

from scheduler.tables.formulas import guard

Rows = Iterable[Sequence[object]]

CONTENT_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def write_table(path: Path, header: Sequence[str], rows: Rows) -> None:
    """Write xlsx if the name ends so, else CSV with no byte-order mark, for programs."""
    if path.suffix.lower() == ".xlsx":
        path.write_bytes(_xlsx(header, rows))
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(csv_lines(header, rows))


def table_bytes(header: Sequence[str], rows: Rows, kind: str = "csv") -> bytes:
    """A download, "csv" or "xlsx". CSV beyond ASCII has a byte-order mark, without which Excel garbles it."""
    if kind == "xlsx":
        return _xlsx(header, rows)
    text = "".join(csv_lines(header, rows))
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "replace")


def csv_lines(header: Sequence[str], rows: Rows) -> Iterator[str]:
    """CSV a row at a time, to stream. Pass numbers as numbers: the text "-5" is guarded, and the number is not."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in chain([header], rows):
        writer.writerow(map(_csv_value, row))
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def _csv_value(value: object) -> object:
    match value:
        case bool():
            return str(value).lower()
        case None | int() | float():
            return value
        case Decimal():
            return f"{value:f}"
        case datetime():
            return value.isoformat(timespec="seconds")
        case _:
            return guard(str(value))


def _xlsx(header: Sequence[str], rows: Rows) -> bytes:
    # openpyxl brings numpy with it, and few of the processes that import this package ever meet a workbook.
    from scheduler.tables.workbook_writer import workbook_bytes  # noqa: PLC0415

    return workbook_bytes(header, rows)
