import io
from datetime import UTC, datetime
from decimal import Decimal

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.tables import Column, Table, table_bytes, write_table
from tests.scheduler.tables.files import source

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "'=1"]


def test_csv_guards_text_and_not_numbers():
    written = table_bytes(["name"], [[value] for value in [*FORMULAS, -1, Decimal("1E+2")]])
    assert written.decode().split() == ["name", "'=1+1", "'+1", "'-1", "'@SUM(A1)", "''=1", "-1", "100"]


def test_xlsx_stores_text_as_text():
    sheet = openpyxl.load_workbook(io.BytesIO(table_bytes(["name"], [[text] for text in FORMULAS], "xlsx"))).active
    assert [(cell.value, cell.data_type) for cell in sheet["A"][1:]] == [(text, "s") for text in FORMULAS]


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_every_type_reads_back(tmp_path, name):
    when = datetime(2025, 1, 31, 12, tzinfo=UTC)
    write_table(tmp_path / name, list("abcde"), [["=é", Decimal("33.333"), when, True, None]])
    [row] = Table(tmp_path / name, [Column(name) for name in "abcde"])
    read = row.text("a"), row.number("b"), row.moment("c"), row.boolean("d"), row.get("e")
    assert read == ("=é", Decimal("33.333"), when.timestamp(), True, "")


@given(st.lists(st.text("=+-@'\",;|\n aé語", max_size=8).map(str.strip), max_size=6), st.sampled_from(["csv", "xlsx"]))
def test_any_text_reads_back(texts, kind):
    written = table_bytes(["id", "text"], enumerate(texts), kind)
    assert [row.get("text") for row in Table(source(written), [Column("id"), Column("text")])] == texts
