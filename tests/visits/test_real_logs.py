"""Real files from other projects' test suites, against their known answers."""

import json
from datetime import datetime, timedelta

import pytest

from nearveil import InputError, read_visits


def test_every_real_file_gives_its_known_answer(shared):
    files = json.loads((shared / "logs/expected.json").read_text())["files"]
    for name, known in files.items():
        if known["format"] == "empty":
            with pytest.raises(InputError, match="is empty"):
                read_visits(shared / "logs" / name)
            continue
        visits = read_visits(shared / "logs" / name, timezone="UTC")
        summary, table = visits.summary, visits.table
        assert summary.records == known["all"]["count"] + known["unparseable_lines"], name
        assert summary.dropped.get("unreadable", 0) == known["unparseable_lines"], name
        assert summary.records == summary.visits + sum(summary.dropped.values()), name

        by_path = known["format"] in ("combined", "w3c") and not known["with_host"]["count"]
        kept = known["all"] if by_path else known.get("pages", known["with_host"])
        if name == "zeek_dns.json.log":  # Its other two records are multicast DNS.
            assert (table["host"].to_list(), summary.dropped) == (
                [kept["first_host"]],
                {"not_web": 2},
            )
            continue
        challenges = known.get("status_407", 0)
        assert summary.dropped.get("proxy_challenge", 0) == challenges, name
        assert summary.visits == table.height == kept["count"] - challenges, name
        if not summary.visits:
            continue
        for end, written in (summary.first, "first_utc"), (summary.last, "last_utc"):
            assert abs(end - datetime.fromisoformat(kept[written])) <= timedelta(microseconds=1)
        if not by_path:
            earliest = table.filter(time=table["time"].min())["host"]
            assert kept["first_host"] in earliest, name
            assert challenges or table["host"].n_unique() == kept["distinct_hosts"], name
        if not known["format"].startswith("zeek"):
            assert set(known["users"]) <= set(table["user"]), name


@pytest.mark.parametrize(
    ("name", "rows", "users"), [("boston", 485_632, 151), ("proxy", 699_707, 75)]
)
def test_the_research_logs_read_as_they_stand(shared, name, rows, users):
    summary = read_visits(shared / f"data/browsing/{name}.parquet").summary
    assert (summary.visits, summary.users, summary.dropped) == (rows, users, {})
