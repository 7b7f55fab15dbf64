import json
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nearveil.cli import main
from nearveil.errors import InputError
from nearveil.visits import profiles as module
from nearveil.visits import read_visits, scan_visits
from nearveil.visits.genres import Genres
from nearveil.visits.profiles import build_profiles, cell_numbers, hours_of_week

SITES = {"cnn.com": "news", "espn.com": "sports", "imdb.com": "entertainment"}
LOG = """user,time,url,category
u2,2024-01-15T14:00:00Z,https://cnn.com/a,Tier 1
u2,2024-07-15T13:00:00Z,https://cnn.com/b,Tier 1
u2,2024-07-21T23:30:00Z,https://navy.example/,Streaming Media
u1,2024-07-16T13:00:00Z,https://espn.com/,
"""


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    return tmp_path / "log.csv"


def profile(log, *options, **runner):
    arguments = ["profile", log, "--timezone", "America/New_York", *options]
    return CliRunner(**runner).invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_a_stream_gives_the_counts_of_a_plain_loop(monkeypatch):
    monkeypatch.setattr(module, "_WAITING_VISITS", 700)
    rng, genres = np.random.default_rng(0), Genres()
    visits = pl.DataFrame(
        {
            "user": [f"u{rng.integers(1 + row // 100)}" for row in range(3_000)],
            "time": pl.Series(rng.integers(2 * 10**12, size=3_000)).cast(pl.Datetime("ms")),
            "host": rng.choice(list(SITES), 3_000),
        }
    )
    cells = [
        (time.weekday() * 24 + time.hour) * 26 + genres.names.index(SITES[host])
        for _, time, host in visits.rows()
    ]
    assert cell_numbers(visits, genres).tolist() == cells
    profiles = build_profiles([visits.clear(), *visits.iter_slices(256)], genres)
    found = {(profiles.users[row], cell): n for (row, cell), n in profiles.counts.todok().items()}
    assert found == Counter(zip(visits["user"], cells, strict=True))
    assert profiles.users == tuple(sorted(set(visits["user"])))
    assert np.array_equal(profiles.vectors.toarray(), profiles.counts.toarray() > 0)
    assert profiles.vectors.shape[1] == 4_368
    assert profiles.visits.sum() == profiles.week().visits == 3_000


@pytest.mark.parametrize("zone", [None, "Europe/Paris", "Asia/Kathmandu", "Australia/Lord_Howe"])
def test_a_busy_log_keeps_its_wall_clock_across_daylight_saving(zone):
    start, end = datetime(2024, 3, 30, tzinfo=UTC), datetime(2024, 4, 8, tzinfo=UTC)
    times = pl.datetime_range(start, end, "19s", eager=True)
    times = times.dt.convert_time_zone(zone) if zone else times.dt.replace_time_zone(None)
    assert hours_of_week(times).tolist() == [t.weekday() * 24 + t.hour for t in times.to_list()]


@pytest.mark.parametrize("read", [read_visits, scan_visits])
def test_profiles_keep_their_zone_and_a_habit_keeps_its_hour(log, read):
    profiles = build_profiles(read(log, timezone="America/New_York"))
    assert profiles.timezone == "America/New_York"
    assert profiles.week("u2").counts[0, 9, profiles.genres.names.index("news")] == 2


def test_cells_past_32_bits_are_counted_and_stay_sparse():
    genres = Genres(extra=[f"genre {number}" for number in range(974)])
    users = pl.int_range(13_000, eager=True).cast(pl.String).to_frame("user")
    visits = users.with_columns(time=datetime(2024, 1, 7, 23), host=pl.lit("cnn.com"))
    profiles = build_profiles(visits, genres)
    assert profiles.counts.shape == (13_000, 168_000)
    assert profiles.counts.nnz == 13_000
    assert profiles.week("12999").hours[6, 23] == 1


def test_no_visits_give_no_profiles_and_other_input_is_refused(log):
    assert build_profiles([]).vectors.shape == (0, 4_368)
    untimed = pl.DataFrame({"user": ["u1"], "time": ["noon"], "host": ["cnn.com"]})
    for wrong in log, str(log), untimed, untimed.drop("user"):
        with pytest.raises(InputError, match="read_visits"):
            build_profiles(wrong)


def test_json_has_a_line_for_each_user(log):
    result = profile(log, "--json", "--genre-rule", "*navy*=navy", "--genre-rule", "army=work")
    first, second = map(json.loads, result.stdout.splitlines())
    assert (first["user"], first["genres"]) == ("u1", {"sports": 1})
    assert (second["genres"], second["hours"][0][9]) == ({"news": 2, "navy": 1}, 2)
    assert (second["bits"], second["ones"][-1]) == (168 * 27, (6 * 24 + 19) * 27 + 26)
    assert "these rules decided no visit: army=work" in result.stderr


def test_categories_are_used_and_accounted_for(log):
    result = profile(log, "--json", "--user", "u2", "--use-categories")
    assert json.loads(result.stdout)["genres"] == {"news": 2, "entertainment": 1}
    assert "Streaming Media as entertainment" in result.stderr
    assert "no genre matches the categories Tier 1" in result.stderr
    assert '"tier 1": 2' in profile(log, "--json", "--add-genre", "Tier 1").stdout


def test_the_terminal_shows_everyone_or_one_user(log):
    everyone = profile(log).stdout
    assert everyone.startswith("2 users: 4 visits, 2024-")
    assert everyone.index("\nu2 ") < everyone.index("\nu1 ")
    one = profile(log, "--user", "u2", charset="cp1252").stdout
    assert "\nMon " + ".  " * 9 + "###.  " in one
    assert "66.7%" in one
    assert "u1" not in one


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--user", "u3"], "no user 'u3'; its users include 'u1', 'u2'"),
        (["--out", "week.txt"], ".png, .svg or .pdf"),
        (["--out", "absent/week.png"], "absent does not exist"),
        (["--genre-rule", "navy"], "PATTERN=GENRE"),
        (["--genre-rule", "a.example/?q=navy=navy"], "has no query"),
        (["--genre-table", "absent.csv"], "cannot read absent.csv"),
    ],
)
def test_bad_options_are_named(log, options, cause):
    result = profile(log, *options)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_names_stay_text_in_the_terminal_and_the_picture(log, tmp_path):
    name = "[red]$\\bad{$<b>\x1b[2J日"
    log.write_text(LOG.replace("u2", name), encoding="utf-8")
    out = tmp_path / "week.svg"
    result = profile(log, "--user", name, "--genre-rule", f"cnn.com={name}", "--out", out)
    assert "\x1b" not in result.output
    assert result.stdout.count("[red]$\\bad{$<b>") == 2
    assert "".join(ElementTree.parse(out).getroot().itertext()).count("[red]$\\bad{$<b>") == 2
    assert sys.platform == "win32" or out.stat().st_mode & 0o077 == 0


def test_the_terminal_view_loads_no_plotting_or_compiler(log):
    script = (
        "import sys; from nearveil.cli import main; main(sys.argv[1:], standalone_mode=False); "
        "print({'matplotlib', 'numba', 'pandas'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "profile", log, "--json"])
    assert output.splitlines()[-1] == b"set()"
