from datetime import datetime

import pandas as pd
import polars as pl
import pytest

from nearveil import InputError, read_visits

WALL = datetime(2024, 3, 14, 21, 5, 9)


def read(*times, **options):
    frame = pl.DataFrame({"time": times, "host": "a.example"})
    return read_visits(frame, **{"timezone": "America/New_York"} | options)


@pytest.mark.parametrize(
    "written",
    [
        "2024-03-14 21:05:09",
        "2024-03-14T21:05:09.000",
        "2024/3/14 21:05:09",
        "14/03/2024 21:05:09",
        "3/14/2024, 9:05:09\u202fPM",
        "3/14/24 9:05:09 p.m.",
        "14.03.2024 21.05.09",
        "14-03-24 21:05:09",
        "14-Mar-2024 21:05:09",
        "Thursday, March 14th, 2024 at 9:05:09 pm",
        "Thu Mar 14 21:05:09 2024",
        "20240314T210509",
        "20240314210509",
        "45365.8785763889",
        "45365,8785763889",
        "2024-03-15T01:05:09Z",
        "2024-03-15 01:05:09 UTC",
        "2024-03-15T06:35:09+05:30",
        "2024-03-14 18:05:09-07",
        "Fri, 15 Mar 2024 01:05:09 GMT",
        "Fri Mar 15 2024 02:05:09 GMT+0100 (Central European Standard Time)",
        "15/Mar/2024:02:05:09 +0100",
        "1710464709",
        1710464709,
        1710464709.0,
        1710464709_000,
        1710464709_000_000,
        1710464709_000_000_000,
        13354938309_000_000,
        WALL,
    ],
)
def test_every_spelling_gives_the_same_wall_clock(written):
    others = ["2024-03-14T21:05:09", "1710464709"] if isinstance(written, str) else []
    assert read(written, *others).table["time"].to_list() == [WALL] * (1 + len(others))


def test_twelve_oclock():
    assert read("2024-03-14 12:10 AM", "2024-03-14 12:10 PM").table["time"].dt.hour().to_list() == [
        0,
        12,
    ]


def test_the_hour_holds_across_daylight_saving():
    visits = read("2024-01-15T14:00Z", "2024-07-15T13:00Z")
    assert visits.table["time"].dt.hour().to_list() == [9, 9]
    assert visits.summary.as_dict()["last"] == "2024-07-15T09:00:00-04:00"


def test_a_short_batch_across_a_change_of_clocks():
    minutes = ["2024-03-10T06:59Z", "2024-03-10T07:00Z"]
    assert read(*minutes).table["time"].dt.to_string("%H:%M").to_list() == ["01:59", "03:00"]
    assert read("2024-01-15T14:00Z", "2024-07-15T13:00Z", "2024-12-15T14:00Z").table[
        "time"
    ].dt.hour().to_list() == [9, 9, 9]


def test_first_and_last_are_right_in_the_repeated_hour():
    ends = read("2024-11-03T05:50Z", "2024-11-03T06:10Z").summary.as_dict()
    assert ends["first"] == "2024-11-03T01:50:00-04:00"
    assert ends["last"] == "2024-11-03T01:10:00-05:00"


def test_a_wall_clock_is_kept_even_where_the_zone_skips_or_repeats_it():
    times = [datetime(2024, 3, 10, 2, 30), datetime(2024, 11, 3, 1, 30)]
    assert read(*times).table["time"].to_list() == times
    assert read(*map(str, times)).table["time"].to_list() == times


def test_an_ambiguous_date_names_the_flag_that_settles_it():
    with pytest.raises(InputError, match=r"'01/02/2024' are ambiguous.*--date-order"):
        read("01/02/2024 10:00")
    assert read("01/02/2024 10:00", date_order="dmy").summary.first.month == 2
    assert read("01/02/2024 10:00", date_order="mdy").summary.first.month == 1
    assert read("02/02/2024 10:00").summary.first.month == 2


def test_a_date_at_the_end_of_a_long_file_settles_the_order(tmp_path, monkeypatch):
    monkeypatch.setattr("nearveil.tables.packed.BLOCK_BYTES", 5000)
    path = tmp_path / "u1.csv"
    path.write_text(
        "time,host\n" + "1/2/2024 9:00,a.example\n" * 999 + "1/13/2024 9:00,a.example\n"
    )
    assert set(read_visits(path).table["time"].dt.month()) == {1}


def test_dates_in_both_orders_are_refused():
    with pytest.raises(InputError, match="day first in '13/01/2024' and the month first"):
        read("13/01/2024 10:00", "01/13/2024 10:00")
    with pytest.raises(InputError, match="not mdy"):
        read("13/01/2024 10:00", date_order="mdy")


@pytest.mark.parametrize(
    "written",
    [
        "2024-02-30 10:00",
        "2024-03-14 25:00",
        "2024-03-14 10:00 IST",
        "1.71E+09",
        "12",
        "soon",
        "10:00",
    ],
)
def test_a_time_that_cannot_be_known_is_never_guessed(written):
    assert read(str(WALL), written).summary.dropped == {"unreadable": 1}
    with pytest.raises(InputError, match="is not a date and time"):
        read(written)


def test_dates_alone_are_reported():
    assert "no time of day" in read("2024-03-14").summary.notes[-1]


def test_a_column_named_for_utc_is_in_utc():
    frame = pl.DataFrame({"Time (UTC)": ["2024-03-15 01:05:09"], "host": "a.example"})
    assert read_visits(frame, timezone="America/New_York").table["time"][0] == WALL


def test_the_zone_is_the_flag_or_the_sources_or_the_machines(monkeypatch):
    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: "Asia/Tokyo")
    assumed = read("2024-03-14T00:00Z", timezone=None)
    assert (assumed.timezone, assumed.table["time"][0].hour) == ("Asia/Tokyo", 9)
    assert "--timezone" in assumed.summary.notes[0]

    frame = pd.DataFrame({"time": [pd.Timestamp(WALL, tz="Europe/Paris")], "host": ["a.example"]})
    stated = read_visits(frame)
    assert (stated.timezone, stated.table["time"][0]) == ("Europe/Paris", WALL)
    flagged = read_visits(frame, timezone="europe/london")
    assert (flagged.timezone, flagged.table["time"][0].hour) == ("Europe/London", 20)


@pytest.mark.parametrize("zone", ["Paris", "../../etc/passwd", "+02:00", ""])
def test_an_unknown_zone_is_refused(zone):
    with pytest.raises(InputError, match="is not a time zone"):
        read(WALL, timezone=zone)
