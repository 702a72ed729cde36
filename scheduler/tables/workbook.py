"""An xlsx workbook as rows of text, so that a cell reads as it would in a CSV."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from io import BytesIO
from itertools import chain, islice
from typing import IO, Any
from xml.parsers import expat

import openpyxl

from scheduler.tables.delimited import Grid, Record
from scheduler.tables.errors import FileError, quoted
from scheduler.tables.header import HEADER_WITHIN, score
from scheduler.tables.source import MIB, Source, tidy

LARGEST_WORKBOOK = 128 * MIB
MOST_ROWS = 1_048_576
MOST_CELLS = 20_000_000
MOST_SHEETS = 50
DEEPEST = 64


def workbook_grid(source: Source, known: frozenset[str]) -> Grid | None:
    """The table on the sheet whose header fits best."""
    sheets = []
    for sheet in _sheets(source):
        rows = _rows(source, sheet)
        if head := list(islice(rows, HEADER_WITHIN)):
            line, header = max(head, key=lambda row: score(row[1], known))
            sheets.append((score(header, known), sheet.title, line, head, rows))
    best = max(sheets, key=lambda sheet: sheet[0], default=None)
    if not best or not best[0]:
        return None
    _, title, line, head, rows = best
    others = ", ".join(quoted(sheet[1]) for sheet in sheets if sheet is not best)
    return Grid(
        header=head[line - 1][1],
        header_line=line,
        above=[number for number, cells in head[: line - 1] if any(cells)],
        records=lambda _: chain(head[line:], rows),
        notes=[f"Read the sheet {quoted(title)}, and not {others}"] if others else [],
    )


@contextmanager
def _refusing_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise.
        raise source.error("is not an xlsx workbook, or is a damaged one: save it again as xlsx or CSV") from error


def _sheets(source: Source) -> list[Any]:
    with _refusing_damage(source), source.binary() as stream, warnings.catch_warnings(action="ignore"):
        packed = stream.read(LARGEST_WORKBOOK + 1)
        source.check_size(len(packed), limit=LARGEST_WORKBOOK)
        # zipfile never unpacks more than an entry declares.
        archive = zipfile.ZipFile(BytesIO(packed))
        source.check_size(sum(entry.file_size for entry in archive.infolist()), unpacked=True, limit=LARGEST_WORKBOOK)
        for name in archive.namelist():
            if name.endswith((".xml", ".rels")):
                _check_nesting(source, archive.open(name))
        book = openpyxl.load_workbook(BytesIO(packed), read_only=True, data_only=True, keep_links=False)
    if len(book.worksheets) > MOST_SHEETS:
        raise source.error(f"is over the limit of {MOST_SHEETS} sheets: save the one with the table alone")
    return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _check_nesting(source: Source, part: IO[bytes]) -> None:
    depth = 0

    def enter(*_: object) -> None:
        nonlocal depth
        if (depth := depth + 1) > DEEPEST:
            raise source.error(f"is nested over the limit of {DEEPEST} levels: no spreadsheet program wrote it")

    def leave(*_: object) -> None:
        nonlocal depth
        depth -= 1

    def refuse_entities(*_: object) -> None:
        raise source.error("declares XML entities: no spreadsheet program wrote it")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler, parser.EntityDeclHandler = enter, leave, refuse_entities
    parser.ParseFile(part)


def _rows(source: Source, sheet: Any) -> Iterator[Record]:
    with _refusing_damage(source):
        sheet.reset_dimensions()  # Many writers declare a wrong size, which would hide rows.
        count = 0
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if number > MOST_ROWS or (count := count + len(cells)) > MOST_CELLS:
                raise source.error(f"is over the limit of {MOST_ROWS:,} rows or {MOST_CELLS:,} cells: save it as CSV")
            yield number, ["" if cell.value is None else _text(cell.value, cell.number_format) for cell in cells]


def _text(value: object, number_format: str) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int() | float():
            number = Decimal(f"{value:.15g}" if isinstance(value, float) else value)
            is_scaled = "%" in number_format.replace('"%"', "").replace("\\%", "")
            return f"{(number * 100).normalize():f}%" if is_scaled else f"{number:f}"
        case datetime.datetime():
            return (value + datetime.timedelta(milliseconds=500)).isoformat(timespec="seconds")
        case datetime.timedelta():
            return f"{round(value.total_seconds())}s"
        case _:
            return tidy(str(value))
