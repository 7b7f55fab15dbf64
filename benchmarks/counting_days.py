"""Days of page views against a real ledger, in plaintext and by a simulated clock.

Ads are chosen by the real `Targeting` over a real index's manifest, with exact scores in place of
the private search. Reports are sealed, batched and billed as they are in service.
"""

import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from nearveil import Index
from nearveil.ads.profile import Profile
from nearveil.ads.reporting import Event, Kind, Notice
from nearveil.ads.targeting import Targeting
from nearveil.counting.ledger.index_file import read_prices
from nearveil.counting.ledger.ledger import Ledger
from nearveil.counting.ledger.publishers import add_publisher, bearer_of
from nearveil.counting.ledger.statement import Selection, Statement
from nearveil.counting.ledger.store import DAY, HOUR, Store
from nearveil.counting.sealing import seal
from nearveil.counting.wire import Batch
from nearveil.search.wire.traits import marks_of

START = datetime(2025, 3, 3, tzinfo=UTC).timestamp()
PLACES, ADS_EACH, DIMENSIONS, NOTICE_SECONDS = 3, 4, 16, 60
PUBLISHERS = {"large": 0.7, "medium": 0.25, "small": 0.05}
CAMPAIGNS = {
    # The type of bid, the bid, the true click rate, and budgets for 50,000 page views a day.
    "tight cpm": ("cpm", "9.00", 0.01, {"daily_budget": 10}),
    "roomy cpm": ("cpm", "6.50", 0.01, {"daily_budget": 50}),
    "tight cpc": ("cpc", "0.60", 0.03, {"daily_budget": 45}),
    "roomy cpc": ("cpc", "0.45", 0.02, {"daily_budget": 60}),
    "total cpm": ("cpm", "7.25", 0.01, {"budget": 30}),
    "low demand": ("cpm", "1.10", 0.01, {"daily_budget": 200}),
    **{f"open {n}": ("cpc", "0.35", 0.004 * (n + 1), {}) for n in range(4)},
}


@dataclass
class Run:
    budgets: dict
    """By campaign, its daily budget or its total one."""
    cost: dict = field(default_factory=lambda: defaultdict(Counter))
    """By campaign and by hour since the start, what its ads cost, by the simulation's own count."""
    lines: dict = field(default_factory=dict)
    """By campaign and day, the ledger's line."""


def simulate(*, views, days, batch, paced=True, peak_hour=15, seed=0):
    """Without `paced`, devices heed only the stop that comes when a budget is spent."""
    rng = np.random.default_rng(seed)
    with TemporaryDirectory() as folder, patch("os.urandom", random.Random(seed).randbytes):
        return _simulate(Path(folder), rng, views, days, batch, paced, peak_hour)


def _simulate(folder, rng, views, days, batch, paced, peak_hour):
    now = [START]
    ads, vectors = catalogue(rng, views / days / 50_000, days)
    index = Index.build([ad | {"vector": v.tolist()} for ad, v in zip(ads, vectors, strict=True)])
    index.save(folder / "ads.nv")
    traits, profile = index.manifest.traits, Profile()
    marks = marks_of(ad["id"] for ad in ads).tolist()
    slots = [np.frombuffer(traits.marks, "<u2").tolist().index(mark) for mark in marks]
    run = Run({ad["campaign"]: Decimal(ad["daily_budget"] or ad["budget"] or 0) for ad in ads})
    with Store(folder / "ads.db", create=True) as store:
        ledger = Ledger(store, lambda: now[0])
        ledger.load(read_prices(folder / "ads.nv"))
        relays = {bearer_of(store, add_publisher(store, name)): [] for name in PUBLISHERS}

        def forward(publisher, reports):
            day = datetime.fromtimestamp(now[0], UTC).date().isoformat()
            ledger.count(publisher, Batch(os.urandom(16), day, reports))

        sites, fetched = rng.choice([*relays], views, p=[*PUBLISHERS.values()]).tolist(), 0
        for now[0], site in zip(moments(rng, views, days, peak_hour), sites, strict=True):
            if now[0] >= fetched + NOTICE_SECONDS:
                notice, fetched = ledger.notice(), now[0]
                stops = {code: 0 for code, share in notice.pacing.items() if not share}
                heeded = notice if paced else Notice(notice.key, pacing=stops, lifts=notice.lifts)
                rules = Targeting(notice=heeded)
            fits = np.maximum(vectors @ unit(rng.normal(size=DIMENSIONS) + 0.4), 1e-6)
            worth = fits * (rules.boosts(traits) * rules.allowed(traits, profile, now[0]))[slots]
            for ad in (ads[at] for at in np.argsort(-worth)[:PLACES]):
                kind, bid, rate, _ = CAMPAIGNS[ad["campaign"]]
                clicks = int(rng.random() < rate)
                cost = Decimal(bid) / 1000 if kind == "cpm" else Decimal(bid) * clicks
                run.cost[ad["campaign"]][int(now[0] - START) // HOUR] += cost
                for event in [Kind.IMPRESSION, *[Kind.CLICK] * clicks]:
                    relays[site].append(seal(ledger.key, Event.new(index.version, ad["id"], event)))
            if len(relays[site]) >= batch:
                forward(site, relays[site][:batch])
                del relays[site][:batch]
        for site, reports in relays.items():  # so that the two counts can be compared
            forward(site, reports)
        with store.reading() as db:
            for day in range(days):
                date = datetime.fromtimestamp(START + day * DAY, UTC).date()
                for line in Statement(db, Selection(since=date, until=date)).lines("campaign"):
                    run.lines[line.names["campaign"], day] = line
    return run


def catalogue(rng, scale, days):
    """The total budget ends with the last day, and is for all of them."""
    last = datetime.fromtimestamp(START + (days - 1) * DAY, UTC).date().isoformat()
    ads = [
        {
            "id": f"{name} {number}",
            "campaign": name,
            "bid_type": kind,
            "bid": f"{bid} USD",
            "budget": f"{budgets['budget'] * scale * days:.2f}" if "budget" in budgets else None,
            "daily_budget": f"{daily * scale:.2f}"
            if (daily := budgets.get("daily_budget"))
            else None,
            "end_date": last if "budget" in budgets else None,
        }
        for name, (kind, bid, _, budgets) in CAMPAIGNS.items()
        for number in range(ADS_EACH)
    ]
    return ads, unit(rng.normal(size=(len(ads), DIMENSIONS)) + 0.4)


def moments(rng, views, days, peak_hour):
    """When pages are read. The busiest hour has nine times the traffic of the quietest."""
    minutes = np.arange(days * 1440)
    weights = 1 + 0.8 * np.cos((minutes / 60 - peak_hour) * np.pi / 12)
    chosen = rng.choice(minutes, views, p=weights / weights.sum()) + rng.random(views)
    return (START + 60 * np.sort(chosen)).tolist()


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
