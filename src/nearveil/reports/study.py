"""The wording and the fields that the reports of `evaluate` and `audit` share.

A report says "test" for what the code and the JSON call a probe.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from nearveil.identity.bags import Per
from nearveil.identity.metrics import Estimate
from nearveil.identity.protocol import LEAST_VISITS_A_DAY, Probes, Split

TOP_K = (
    "Top-1, top-5",
    "How often the right user is the first guess, or among the first five. The rate is worked out "
    "for each user and then averaged, so a heavy user counts no more than a light one.",
)
INTERVAL = (
    "Brackets",
    "The 95% confidence interval, which shows how far a rate could move with other users like "
    "these. Charts draw it as a whisker or a band. It is left out where all users score alike.",
)


def percent(rate: float) -> str:
    """Return a rate from 0 to 1 as a percentage, without the sign."""
    if 0 < rate < 0.001:
        return f"{100 * rate:.3f}"
    return f"{100 * rate:.1f}".replace("100.0", "100")


def with_interval(estimate: Estimate) -> str:
    """Return a rate with its interval. If all users score alike, resampling gives no interval."""
    if estimate.low == estimate.high:
        return percent(estimate.value)
    return f"{percent(estimate.value)} ({percent(estimate.low)}-{percent(estimate.high)})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def amount(per: Per) -> str:
    """Return the amount of browsing in a test, as a heading: "One day" or "50 visits"."""
    if isinstance(per, int):
        return counted(per, "visit")
    return "One day" if per == "day" else "All later visits"


def given(per: Per) -> str:
    """Return the opening of a sentence about a kind of test, as in "Given 50 visits by a user"."""
    whose = "all of a user's later visits" if per == "all" else f"{amount(per).lower()} by a user"
    return "Given one day of a user's browsing" if per == "day" else f"Given {whose}"


def title(subject: str, split: Split) -> str:
    """Return a report's title, which says so if the users are a sample."""
    return f"{subject} (a sample of {_sample(split)})" if split.sampled_from else subject


def sample_warning(split: Split) -> list[str]:
    """Return the paragraph that opens the finding of a sample. A whole log has none."""
    warning = (
        "This is a random sample of {}. The whole log will score lower, because a user is harder "
        "to pick out of a larger crowd."
    )
    return [warning.format(_sample(split))] if split.sampled_from else []


def split_facts(split: Split) -> list[tuple[str, str]]:
    day, users = split.first_later_day, f"{len(split.users):,}"
    if split.sampled_from:
        users += f", sampled from {split.sampled_from:,}"
    facts = [("Users", users)]
    if split.left_out:
        cause = f"no visit before {day}" if day else "visits on only one day"
        facts.append(("Left out", f"{counted(split.left_out, 'more user')} with {cause}"))
    earlier, later = f"before {day}", f"from {day} on"
    if not day:
        earlier, later = "early in each user's log", "late in each user's log"
    return [
        *facts,
        ("Trained on", f"{counted(len(split.earlier), 'visit')}, {earlier}"),
        ("Tested on", f"{counted(len(split.later), 'visit')}, {later}"),
    ]


def test_counts(probes: Probes) -> str:
    """Return how many tests there are and of how many users, and whether some were left out."""
    tests = f"{counted(len(probes), 'test')} of {counted(len(probes.counts), 'user')}"
    return tests + f", sampled from {probes.available:,} tests" * (len(probes) < probes.available)


def test_terms(kinds: Mapping[Per, Probes]) -> list[tuple[str, str]]:
    """Return what a test of each kind holds, and how many there are."""
    holds: dict[Per, str] = {
        "all": "all of one user's later visits",
        "day": f"a day on which a user made at least {LEAST_VISITS_A_DAY} visits",
    }
    return [
        (amount(per), f"A test is {holds.get(per, f'a run of {amount(per)}')}: {test_counts(own)}.")
        for per, own in kinds.items()
    ]


def estimate_fields(**estimates: Estimate) -> dict[str, float]:
    """Return each estimate as three fields, such as top1, top1_low and top1_high."""
    return {
        name + ending: number
        for name, estimate in estimates.items()
        for ending, number in zip(("", "_low", "_high"), estimate, strict=True)
    }


def split_fields(split: Split) -> dict[str, Any]:
    return {
        "users": len(split.users),
        "users_left_out": split.left_out,
        "sampled_from": split.sampled_from,
        "earlier_visits": len(split.earlier),
        "later_visits": len(split.later),
        "first_later_day": split.first_later_day and split.first_later_day.isoformat(),
    }


def user_fields(split: Split, probes: Probes, top1: Iterable[float]) -> list[dict[str, Any]]:
    """Return a record for each user who has a probe."""
    return [
        {"user": split.users[owner], "probes": count, "top1": float(rate)}
        for (owner, count), rate in zip(probes.counts.items(), top1, strict=True)
    ]


def _sample(split: Split) -> str:
    return f"{len(split.users) + split.left_out:,} of the log's {split.sampled_from:,} users"
