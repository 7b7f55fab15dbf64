"""One person is one user, in the reader and in galleries."""

import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

from nearveil import Gallery, InputError, read_visits
from nearveil.cli.commands.visits import visits

BOTH_SPELLINGS = Path(__file__).parents[1] / "identity/frozen/both-spellings.db"
"""Stored by 0.1.0 from `log(["ann"] * 2 + ["Ann", "bob"], 60)`."""


def log(names, repeats=1, start=datetime(2024, 1, 15)):
    users = names * repeats
    times = [start + timedelta(minutes=50 * number) for number in range(len(users))]
    hosts = [f"site{number % 7}.{user.lower()[-3:]}.example" for number, user in enumerate(users)]
    return pl.DataFrame({"user": users, "time": times, "host": hosts})


def counts(sources, **options):
    table = read_visits(sources, timezone="UTC", **options).table
    return dict(table["user"].value_counts().iter_rows())


def test_letter_case_makes_no_second_user():
    assert counts(log(["Ann", "ann", "ÉVA", "Éva", "Bob", "Weiß", "Weiss"])) == {
        "ann": 2,
        "Éva": 2,
        "Bob": 1,
        "Weiß": 1,
        "Weiss": 1,
    }
    later = log(["ann", "bob"], start=datetime(2024, 2, 1))
    assert counts([log(["ANN"]), later]) == {"ANN": 2, "bob": 1}
    assert counts(log(["Ann", "ANN", "bob"]), user="ann") == {"ann": 2}


def test_generated_ids_that_differ_in_case_stay_apart():
    found = counts(log(["aB3x", "Ab3X", "ann01", "ANN01", "AnnLee2", "annlee2"]))
    assert found == {"aB3x": 1, "Ab3X": 1, "ann01": 2, "annlee2": 2}


def test_aliases_join_names():
    names = ["ann", "corp\\ANN", "Ann@corp.example", "10.0.0.1", "CORP\\a.lee", "ann@other.example"]
    aliases = {"CORP\\*": "*", "*@corp.example": "*", "10.0.0.1": "a.lee", "a.lee": "ann"}
    assert counts(log(names), aliases=aliases) == {"ann": 5, "ann@other.example": 1}
    assert counts(log(names), aliases=aliases, user="a.lee") == {"ann": 5}


def test_aliases_come_from_flags_and_a_table(tmp_path):
    log(["ann", "CORP\\ann", "cn=Ann Lee", "bob"]).write_csv(tmp_path / "log.csv")
    (tmp_path / "names.csv").write_text("user;alias\nann;CORP\\ann\n")
    flags = ["--aliases", str(tmp_path / "names.csv"), "--alias", "cn=Ann Lee=ann", "--json"]
    result = CliRunner().invoke(visits, [str(tmp_path / "log.csv"), *flags])
    assert json.loads(result.stdout)["users"] == 2


@pytest.mark.parametrize(
    ("aliases", "cause"),
    [
        ({"a": "b", "b": "c", "c": "A"}, "leads back"),
        ({"a": "b", "A": "c"}, "also given"),
        ({"a": " "}, "not two names"),
        ({"a": "*"}, "stray"),
        (["a"], "takes a dict"),
    ],
)
def test_aliases_that_make_no_sense_are_refused(aliases, cause):
    with pytest.raises(InputError, match=cause):
        counts(log(["a"]), aliases=aliases)


def held(gallery):
    return {member.user: member.visits for member in gallery.users()}


def test_a_gallery_knows_a_user_in_any_case(tmp_path):
    with Gallery(tmp_path / "new.db") as gallery:
        gallery.enroll(log(["Ann"], 200))
        gallery.enroll(log(["ann"], 20, datetime(2024, 3, 1)), trust=True)
        assert held(gallery) == {"Ann": 220}
        assert gallery.verify(log(["ANN"], 20), per="all")[0].score is not None
        gallery.forget("aNN")
        assert held(gallery) == {}


def test_a_released_gallery_with_both_spellings_loses_nothing(tmp_path):
    for name in ("kept.db", "erased.db"):
        shutil.copyfile(BOTH_SPELLINGS, tmp_path / name)
    with Gallery(tmp_path / "kept.db") as gallery:
        assert held(gallery) == {"Ann": 60, "ann": 120, "bob": 60}
        [claim] = gallery.verify(log(["Ann"], 20), per="all")
        assert claim.user == "ann" and claim.score is not None
        assert (tmp_path / "kept.db").read_bytes() == BOTH_SPELLINGS.read_bytes()
        assert "joined" in gallery.enroll(None, refit=True).notes[0]
        assert held(gallery) == {"ann": 180, "bob": 60}
    with Gallery(tmp_path / "erased.db") as gallery:
        gallery.forget("Ann")
        assert held(gallery) == {"bob": 60}
