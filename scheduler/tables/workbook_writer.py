"""Rows as an xlsx workbook, in which text is stored as text."""

import io
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from scheduler.tables.formulas import looks_like_formula

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def workbook_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("fairhour")
    sheet.freeze_panes = "A2"
    titles = [_cell(sheet, name) for name in header]
    for place, title in enumerate(titles, 1):
        title.font = Font(bold=True)
        sheet.column_dimensions[get_column_letter(place)].width = 22
    sheet.append(titles)
    for row in rows:
        sheet.append([_cell(sheet, value) for value in row])
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def _cell(sheet: Any, value: object) -> Any:
    if value is None or isinstance(value, int | float | Decimal):
        return value
    if isinstance(value, datetime):  # A workbook's dates have no zone.
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    cell = WriteOnlyCell(sheet, _NOT_XML.sub("", str(value)))
    cell.data_type = "s"  # openpyxl would store "=…" as a formula.
    cell.quotePrefix = looks_like_formula(str(value))  # It stays text after an edit, too.
    return cell
