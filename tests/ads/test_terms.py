"""Bids, advertisers and dates, as people write them in a catalogue."""

from datetime import UTC, datetime

import polars as pl
import pytest

from nearveil.catalog.terms.reading import read_terms
from nearveil.errors import InputError
from nearveil.visits import read_visits


def terms(**columns):
    return read_terms(pl.DataFrame(columns))[0].to_dict(as_series=False)


def second(*parts):
    return str(int(datetime(*parts, tzinfo=UTC).timestamp()))


def test_usual_names_are_found_in_any_spelling_and_the_note_names_them():
    records = pl.DataFrame(
        {
            "Advertiser Name": [" Acme ", ""],
            "Max. CPC (EUR)": [0.4, None],
            "startDate": ["2027-03-01", None],
            "EXPIRATION_DATE": ["n/a", "2027-03-31"],
        }
    )
    found, notes = read_terms(records)
    assert found.to_dict(as_series=False) == {
        "advertiser": ["Acme", None],
        "cpc": ["0.4", None],
        "bid_type": ["cpc", None],
        "currency": ["EUR", None],
        "start": [second(2027, 3, 1), None],
        "end": [None, second(2027, 4, 1)],
    }
    assert all(repr(name) in notes[0] for name in records.columns)


@pytest.mark.parametrize(
    "cells",
    [
        ["0,40 EUR", "1.250,00 EUR"],
        ["€0.40", "1,250.00 eur"],
        ["$ .4", "USD1250"],
        ["0,4", "1\N{NO-BREAK SPACE}250"],
        [0.4, 1250.0],
    ],
)
def test_bids_in_any_spelling(cells):
    assert terms(bid=cells)["bid"] == ["0.4", "1250"]


@pytest.mark.parametrize(
    "cells",
    [
        ["2027-02-01", "2027-02-28"],
        ["2027/02/01", "2027/2/28"],
        ["01/02/2027", "28/02/2027"],
        ["2/1/27", "2/28/27"],
        ["01.02.2027", "28.02.2027"],
        ["1 Feb 2027", "Sunday, February 28th, 2027"],
        ["01-FEB-27", "28-FEB-27"],
        ["2027-02-01T00:00:00.000", "2027-02-28 00:00:00"],
        [20270201, 20270228],
        [46419.0, 46446.0],
    ],
)
def test_dates_in_any_spelling_and_an_end_includes_its_day(cells):
    assert terms(start_date=cells, end_date=cells) == {
        "start": [second(2027, 2, 1), second(2027, 2, 28)],
        "end": [second(2027, 2, 2), second(2027, 3, 1)],
    }


@pytest.mark.parametrize(
    "cell",
    [
        "2027-02-01T13:00-0400",
        "2027-02-01T17:00:00Z",
        "Feb 1, 2027 5:00 PM",
        "Mon, 01 Feb 2027 18:00:00 GMT+1",
        "1 Feb 2027 17:00 UTC",
        "1801501200",
    ],
)
def test_an_end_with_a_time_is_exact(cell):
    assert terms(end_date=[cell]) == {"end": [second(2027, 2, 1, 17)]}


@pytest.mark.parametrize(
    "cell",
    [
        "21/02/27 17:00",
        "21 02 2027 17:00",
        "17:00 21.02.2027",
        "5pm on 21st of February, 2027",
        "21FEB2027 17h",
        "Feb. 21, '27 - 5:00 PM",
        "2027. 2. 21. 17:00",
        "2027-02-21 Sun 17:00",
        "2027-W07-7T17:00",
        "Sun Feb 21 5:00 PM 2027",
    ],
)
def test_a_catalogue_and_a_log_read_a_time_alike(cell):
    assert terms(start=[cell]) == {"start": [second(2027, 2, 21, 17)]}
    assert visited(cell) == datetime(2027, 2, 21, 17)


@pytest.mark.parametrize(("cell", "year"), [("31/03/69", 2069), ("31/03/70", 1970)])
def test_a_short_year_has_one_century_everywhere(cell, year):
    assert terms(start=[cell]) == {"start": [second(year, 3, 31)]}
    assert visited(cell) == datetime(year, 3, 31)


def test_the_ends_of_the_calendar_are_dates_for_an_ad_and_not_for_a_visit():
    always = terms(start=["0001-01-01"], end=["12/31/9999"])
    assert always == {"start": [second(1, 1, 1)], "end": [str(int(second(9999, 12, 31)) + 86_400)]}
    for placeholder in ("0001-01-01 00:00:00", "9999-12-31"):
        with pytest.raises(InputError, match="is not a date and time"):
            visited(placeholder)


def test_the_last_moment_of_the_calendar_may_lie_west_of_utc():
    last = int(second(9999, 12, 31, 23)) + 5 * 3600
    assert terms(end=["9999-12-31T23:00:00-05:00"]) == {"end": [str(last)]}


def test_an_offset_of_more_than_a_day_is_refused():
    with pytest.raises(InputError, match="is not a date"):
        terms(end=["2027-12-31", "2027-12-31 18:00+99:00"])


def test_only_an_end_with_no_time_includes_its_day_among_ends_that_have_one():
    ends = terms(end=["2027-02-01", "2027-02-01 00:00", "2027-02-01 17:00", None])["end"]
    assert ends == [second(2027, 2, 2), second(2027, 2, 1), second(2027, 2, 1, 17), None]


def test_a_bid_may_have_an_exponent_as_small_floats_do():
    assert terms(bid=["4.0E-01", "1.5e0"]) == {"bid": ["0.4", "1.5"]}
    assert float(terms(bid=[2e-7])["bid"][0]) == 2e-7


def visited(cell):
    log = pl.DataFrame({"time": [cell], "host": "a.example"})
    return read_visits(log, timezone="UTC").table["time"][0]


def test_one_column_settles_the_order_of_day_and_month_for_both():
    assert terms(start=["01/02/2027"], end=["28/02/2027"])["start"] == [second(2027, 2, 1)]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"end": ["01/02/2027"]}, "'end'.*day and month of '01/02/2027' are ambiguous"),
        ({"end": ["17:00 01 02 2027"]}, "are ambiguous"),
        ({"end": ["31/03/70"]}, "'31/03/70' has an ambiguous century; write the year in four"),
        ({"end": ["1999-01-31", "31 Dec 99"]}, "'31 Dec 99' has an ambiguous century"),
        ({"start": ["13/02/2027"], "end": ["02/14/2027"]}, "has the day first"),
        ({"end": ["2027-02-01", "2027-02-30"]}, "'2027-02-30' is not a date"),
        ({"end": ["2027-02-01", "March 2027"]}, "'March 2027' is not a date"),
        ({"end": ["2027-02-01", "1 Feb 2027 17:00 CST"]}, "is not a date"),
        ({"bid": ["0.40", "0.50", "cheap"]}, "'cheap' is not a bid"),
        ({"bid": ["0.40", "-0.50"]}, "'-0.50' is not a bid"),
    ],
)
def test_a_term_that_could_run_an_ad_wrongly_is_refused(columns, cause):
    with pytest.raises(InputError, match=cause):
        terms(**columns)


@pytest.mark.parametrize(
    "columns",
    [
        {"start": ["Paris", "May"], "end": ["Rome", "Sat"], "bid": ["b17", "4 spades"]},
        {"start": [45000, 20270201], "end": [1.5, 2.5], "bid": [True, False]},
        {"start": ["09:00", "10:30"], "end": ["1999", "2004"], "bid": ["3 EUR", "400 JPY"]},
    ],
)
def test_columns_that_hold_something_else_are_left_alone(columns):
    found, notes = read_terms(pl.DataFrame(columns | {"advertiser": [[1], [2]]}))
    assert found.width == 0
    assert len(notes) == 3
    assert all(note.startswith("ads ignore") for note in notes)
