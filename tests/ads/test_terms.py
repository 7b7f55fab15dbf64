"""Bids, advertisers and dates, as people write them in a catalogue."""

from datetime import UTC, datetime

import polars as pl
import pytest

from nearveil.catalog.terms import read_terms
from nearveil.errors import InputError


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
        "bid": ["0.4", None],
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
    assert terms(bid=cells) == {"bid": ["0.4", "1250.0"]}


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


def test_one_column_settles_the_order_of_day_and_month_for_both():
    assert terms(start=["01/02/2027"], end=["28/02/2027"])["start"] == [second(2027, 2, 1)]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"end": ["01/02/2027"]}, "day and month of '01/02/2027' in the column 'end'"),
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
