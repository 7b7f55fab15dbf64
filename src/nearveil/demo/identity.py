"""A short tour of identity, on generated browsing: enrol, identify, and catch a takeover."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from nearveil.identity.gallery.gallery import Gallery
from nearveil.identity.gallery.results import Identification, Verification
from nearveil.identity.synthetic import generate_visits

ENROLLED = 20


@dataclass(frozen=True)
class Tour:
    """The results of the tour, about the account of `owner`."""

    owner: str
    probes: list[Identification]
    """Whom the gallery named for the owner's last week, and for a stranger's."""
    days: list[Verification]
    """A decision for each day of that week. The stranger uses the account in its second half."""


def tour_identity() -> Tour:
    visits = generate_visits(ENROLLED + 4, days=28, visits_a_day=40)
    user, day = pl.col("user"), pl.col("time").dt.day()
    busiest = visits.group_by("user").len().sort("len", "user", descending=True)["user"]
    owner, stranger, *others = busiest.to_list()
    week = visits.filter(day > 21)
    names = {owner: "owner's week", stranger: "stranger's week"}
    probes = week.filter(user.is_in(list(names))).with_columns(user.replace(names))
    account = week.filter(
        user == pl.when(day <= 24).then(pl.lit(owner)).otherwise(pl.lit(stranger))
    )
    with TemporaryDirectory() as folder, Gallery(Path(folder) / "demo.db") as gallery:
        enrolled = user.is_in([owner, *others[: ENROLLED - 1]])
        gallery.enroll(visits.filter(enrolled & (day <= 21)))
        days = gallery.verify(account.with_columns(user=pl.lit(owner)))
        return Tour(owner, gallery.identify(probes), days)
