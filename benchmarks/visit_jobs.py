"""One job, from a log and a host table to per-user profiles: `visit_jobs.py TOOL FORMAT LOG HOSTS`.

Prints the users, the filled cells and a checksum of the profiles, on which the tools must agree.
"""

import sys

ZONE = "Europe/Paris"


def with_nearveil(kind, log, hosts):
    from nearveil.visits import scan_visits
    from nearveil.visits.genres import Genres
    from nearveil.visits.profiles import build_profiles

    stream = scan_visits(log, timezone=ZONE, columns=["user", "time", "host"])
    profiles = build_profiles(stream, Genres(tables=hosts, builtin=False))
    vectors = profiles.vectors
    hours = vectors.indices // len(profiles.genres.names)
    return len(profiles.users), vectors.nnz, hours.sum(dtype="int64")


def with_pandas(kind, log, hosts):
    """Reads only the columns it needs, and parses each distinct URL once."""
    import numpy as np
    import pandas as pd

    if kind == "zeek":
        from zat.log_to_dataframe import LogToDataFrame

        columns = ["ts", "id.orig_h", "host"]
        frame = LogToDataFrame().create_dataframe(log, ts_index=False, usecols=columns)
        users, times, addresses = (frame[name] for name in ("id.orig_h", "ts", "host"))
    elif kind == "squid":
        frame = pd.read_csv(log, sep=r"\s+", header=None, usecols=[0, 3, 6, 7])
        codes, results = pd.factorize(frame[3])
        frame = frame[~results.str.endswith("/407")[codes]]
        users, times, addresses = frame[7], pd.to_datetime(frame[0].astype(int), unit="s"), frame[6]
    else:
        frame = pd.read_csv(log, parse_dates=["time"], date_format="%Y-%m-%d %H:%M:%S")
        users, times, addresses = frame["user"], frame["time"], frame["url"]
    if kind != "csv":
        times = times.dt.tz_localize("UTC").dt.tz_convert(ZONE).dt.tz_localize(None)
    codes, distinct = pd.factorize(addresses)
    names = distinct.astype(str).str.extract(r"^(?:https?://)?([^/:]+)", expand=False).str.lower()
    table = pd.read_csv(hosts)
    numbers, genres = pd.factorize(table["genre"])
    genre = names.map(pd.Series(numbers, table["host"])).to_numpy()[codes]
    rows, people = pd.factorize(users)
    profiles = np.zeros((len(people), 168, len(genres)), bool)
    profiles[rows, times.dt.day_of_week * 24 + times.dt.hour, genre] = True
    return len(people), profiles.sum(), profiles.sum(axis=(0, 2)) @ np.arange(168)


if __name__ == "__main__":
    tool, *arguments = sys.argv[1:]
    print(*{"nearveil": with_nearveil, "pandas": with_pandas}[tool](*arguments))
