"""Exports in which users' text stays text: no spreadsheet runs it as a formula, and `Table` reads it back."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

Rows = Iterable[Sequence[object]]

CONTENT_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}

# Text that already starts with apostrophes gets one more, so that taking one off always restores it.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r])")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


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


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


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
            return f"'{value}" if _FORMULA.match(str(value)) else value


def _xlsx(header: Sequence[str], rows: Rows) -> bytes:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("fairhour")
    sheet.freeze_panes = "A2"
    titles = [_xlsx_cell(sheet, name) for name in header]
    for place, title in enumerate(titles, 1):
        title.font = Font(bold=True)
        sheet.column_dimensions[get_column_letter(place)].width = 22
    sheet.append(titles)
    for row in rows:
        sheet.append([_xlsx_cell(sheet, value) for value in row])
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def _xlsx_cell(sheet: Any, value: object) -> Any:
    if value is None or isinstance(value, int | float | Decimal):
        return value
    if isinstance(value, datetime):  # A workbook's dates have no zone.
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    cell = WriteOnlyCell(sheet, _NOT_XML.sub("", str(value)))
    cell.data_type = "s"  # openpyxl would store "=…" as a formula.
    cell.quotePrefix = bool(_FORMULA.match(str(value)))  # It stays text after an edit, too.
    return cell
