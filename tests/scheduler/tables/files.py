"""Builders of small files, and of damaged ones."""

import io

import openpyxl
from hypothesis import strategies as st

from scheduler.tables import Source

SPLINTERS = [
    *(bytes([byte]) for byte in b"\"'|,;=:[]{}-+.%#\\\n\r\t \x00\xff0"),
    *(b"9" * 30, b"9" * 5000, b"-1", b"1e99", b"NaN", b"null", b"[]", b"{}", "²é٣".encode(), b"[1-999999999]"),
]


def source(content, name="lab.csv", **options):
    return Source(content.encode() if isinstance(content, str) else content, name, **options)


def workbook(*sheets):
    """Each sheet is a list of rows. A cell is a value, or a pair of a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for line, row in enumerate(rows, 1):
            for place, content in enumerate(row, 1):
                value, style = content if isinstance(content, tuple) else (content, None)
                cell = sheet.cell(line, place, value)
                cell.number_format = style or cell.number_format
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


@st.composite
def damaged(draw, content):
    """`content` with a few stretches cut out, overwritten or added to, and perhaps with its end missing."""
    content = content.encode() if isinstance(content, str) else content
    pick = draw(st.randoms(use_true_random=True))
    for _ in range(pick.randint(1, 4)):
        start = pick.randint(0, len(content))
        patch = pick.choice([b"", pick.randbytes(2), pick.choice(SPLINTERS), pick.choice(SPLINTERS)])
        content = content[:start] + patch + content[start + pick.choice([0, 0, 1, 2, 12]) :]
    return content[: pick.randint(0, len(content))] if pick.random() < 0.1 else content
