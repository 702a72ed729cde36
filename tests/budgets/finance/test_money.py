from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from budgets.finance import money, months


@pytest.mark.parametrize(
    ("typed", "amount"),
    [
        (2.4, "2.4"),
        (" 2,50 ", "2.50"),
        ("0,125", "0.125"),
        (".5", "0.5"),
        ("$1,234.50", "1234.50"),
        ("1.234,50 €", "1234.50"),
        ("1\u00a0234,50", "1234.50"),
        ("1,234,567", "1234567"),
        ("−12", "-12"),
    ],
)
def test_amounts_are_read_as_people_type_them(typed, amount):
    assert money.parse_money(typed) == Decimal(amount)


@pytest.mark.parametrize("typed", ["", "-", ".", "NaN", "1e9", "1,2,3", "1.2.3", "two", True, [1], "9" * 100])
def test_what_is_no_amount_is_refused(typed):
    with pytest.raises(ValueError, match="is not an amount"):
        money.parse_money(typed)


def test_a_comma_that_could_mean_thousands_is_not_guessed_at():
    with pytest.raises(ValueError, match=r"could be 1234 or 1\.234"):
        money.parse_money("1,234")


def test_half_a_cent_goes_away_from_zero_and_nothing_has_no_sign():
    costs = [money.cost(seconds, Decimal(1)) for seconds in (18, -18, 17, -17)]
    assert list(map(str, costs)) == ["0.01", "-0.01", "0.00", "0.00"]


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Berlin", date(2024, 3, 31), 23),
        ("Europe/Berlin", date(2024, 10, 27), 25),
        ("America/Asuncion", date(2023, 10, 1), 23),  # The month began at 01:00.
        ("America/Havana", date(2020, 11, 1), 25),  # Its first hour came twice.
        ("Australia/Lord_Howe", date(2023, 10, 1), 23.5),
        ("Pacific/Apia", date(2011, 12, 30), 0),  # The whole day was skipped.
    ],
)
def test_a_day_is_as_long_as_its_clocks_say(zone, day, hours):
    middle = datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()
    start, end = (datetime.fromtimestamp(middle + days * 86400, UTC) for days in (-3, 3))
    parts = dict(months.split_by_day(6 * 86400, start, end, ZoneInfo(zone)))
    assert (parts[day], sum(parts.values())) == (hours * 3600, 6 * 86400)
