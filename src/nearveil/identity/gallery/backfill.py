"""Judging old visits: those dated before the end of their user's enrolled history.

They are scored as the monitor would score them, but apart from the waiting days. They raise no
incident, because one that ran from an old log to today would cover all the history between.
"""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from nearveil.identity.bags import DAY, SITTING_VISITS, Bags
from nearveil.identity.gallery.judge import Judge
from nearveil.identity.monitor.account import QUARANTINE_DAYS_OF_USE, Account, Sitting
from nearveil.identity.monitor.evidence import distinct

_NAMED = 5


def cleared_days(judge: Judge, user: str, visits: NDArray[np.void], level: float) -> list[int]:
    """Return the days of these old visits that may train the user's template."""
    decisions = judge.daily_decisions(user, visits)
    days, each = [*decisions], Bags.of_each([visits]).cut("day")
    if judge.background:
        judged, doubtful = _weighed(judge, user, visits, level)
    else:
        judged = {day for day in days if decisions[day] != "insufficient"}
        doubtful = {day for day in days if decisions[day] == "reject"}
    doubtful |= {day for number, day in enumerate(days) if judge.flood(user, each[number])}
    # Some of an intruder's days pass by chance. So if there are few days, or many are in doubt,
    # each day must be accepted by itself.
    if len(judged) <= QUARANTINE_DAYS_OF_USE or 3 * len(doubtful & judged) > len(judged):
        doubtful |= {day for day in days if decisions[day] != "accept"}
    return [day for day in days if day not in doubtful]


def _weighed(
    judge: Judge, user: str, visits: NDArray[np.void], level: float
) -> tuple[set[int], set[int]]:
    """Return the days that can be judged, and those of them that are in doubt.

    A day is in doubt if it is part of a rise in evidence that reaches the level or does not end.
    """
    bags = Bags.of_each([distinct(visits)]).sittings()
    if not len(bags := bags.only(bags.sizes >= SITTING_VISITS)):
        return set(), set()
    columns = bags.last_seconds, bags.sizes, judge.evidence([user], bags)
    sittings = [
        Sitting(last, last, size, size, True, evidence)
        for last, size, evidence in zip(*(column.tolist() for column in columns), strict=True)
    ]
    rises = [rise for rise in Account(sittings).rises(level) if rise.raised_by or not rise.is_over]
    doubtful = {day for rise in rises for day in range(rise.start // DAY, rise.end // DAY + 1)}
    return {sitting.day for sitting in sittings}, doubtful


def refusal_note(refused: Counter[str]) -> str:
    names = ", ".join(user for user, _ in refused.most_common(_NAMED))
    more = f" and {len(refused) - _NAMED:,} more" if len(refused) > _NAMED else ""
    return (
        f"did not learn or store {refused.total():,} old visits of {names}{more}, because they do "
        "not clearly look like the user's or the account has an incident; if you know that they "
        "are the users' own, give the log again with --trust or trust=True"
    )
