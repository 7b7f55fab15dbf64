"""A reader's profile: the pages read, the ads shown, and the interests and advertisers rejected.

A profile keeps a sample of the distinct pages read, and groups them into interests when asked.
A page's weight halves with every `HALF_LIFE` of age. The sample is drawn by those weights
(priority sampling, by Duffield, Lund and Thorup), with a hash of the title as the random number.
So the order of reading does not matter, and reading a history twice changes nothing.
"""

import hashlib
import math
import time as clock
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.ads import stored
from nearveil.ads.page import Page
from nearveil.ads.wording import gist
from nearveil.core.fingerprints import same_items
from nearveil.core.genre_kinds import NO_INTEREST, SENSITIVE
from nearveil.errors import InputError

DAY = 86_400
HALF_LIFE = 30 * DAY
CAP_PERIOD = DAY
LEAST_SIMILARITY = 0.225
"""The mean cosine at which pages are about one thing, if unrelated texts have a cosine of 0."""

_ID_DIGITS = 8


@dataclass(frozen=True)
class Interest:
    """A group of pages on one subject."""

    id: str
    """The id of one of its pages, so it stays valid while the interest grows."""
    label: str
    """The title of its most typical page."""
    weight: float
    """The interest's share of the profile, from 0 to 1."""
    pages: tuple[str, ...]
    """The titles of its pages, most typical first."""
    vector: NDArray[np.float32] = field(repr=False, compare=False)

    def as_dict(self) -> dict[str, object]:
        return {"id": self.id, "label": self.label, "weight": self.weight, "pages": self.pages}


@dataclass(frozen=True)
class Removal:
    """An interest that the reader removed."""

    id: str
    """The id by which it was removed."""
    label: str
    """Up to three words from its titles. It is empty if a profile of format 1 made the removal."""
    time: float | None
    """When it was removed, in seconds since 1970. Format 1 did not keep that."""
    vector: NDArray[np.float32] = field(repr=False, compare=False)

    def as_dict(self) -> dict[str, object]:
        return {"id": self.id, "label": self.label, "time": self.time}


class Profile:
    """One person's interests, frequency counts and blocked advertisers. It stays on the device."""

    def __init__(self) -> None:
        self._state = stored.State()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Profile":
        """Load a profile from the result of `to_bytes`. Raises InputError if it is damaged."""
        profile = cls()
        profile._state = stored.decode(bytes(data))
        return profile

    def to_bytes(self) -> bytes:
        """Return the profile's stored form, which holds page titles unencrypted."""
        return stored.encode(self._state)

    @property
    def encoder(self) -> str:
        """The fingerprint of the encoder that made the pages' vectors."""
        return self._state.encoder

    @property
    def baseline(self) -> float:
        """The cosine that this encoder gives to unrelated texts."""
        return self._state.baseline

    def read(self, page: Page, *, allow: Collection[str] = ()) -> bool:
        """Add a page, and return whether it counted. `allow` lists sensitive genres that may count.

        Vectors of two encoders cannot be compared, so a page from a new encoder clears the
        interests and removals.
        """
        vector, state = _checked(page), self._state
        genre = page.genre.strip().casefold()
        if genre in NO_INTEREST or (genre in SENSITIVE and genre not in allow) or not vector.any():
            return False
        is_alike = same_items(page.encoder, state.encoder)
        if not is_alike or state.dimensions not in (None, len(vector)):
            self._state = state = stored.State(
                page.encoder, impressions=state.impressions, blocked=state.blocked
            )
        state.baseline = float(page.baseline)
        reading = stored.Reading(stored.pack_direction(vector), _tidy(page.label), float(page.time))
        key = page_key(page.label) if reading.label else _key(reading.direction)
        if known := state.readings.get(key):
            state.readings[key] = max(known, reading, key=lambda one: one.time)
        elif priority(key, reading.time) > state.cutoff and not self._is_removed(key, reading):
            state.readings[key] = reading
            self._make_room()
        return key in state.readings

    def interests(self, now: float = stored.LAST_TIME) -> list[Interest]:
        """Return the interests, strongest first. A page dated after `now` counts as read now."""
        return [interest for interest, _ in self._grouped(now)]

    def remove(self, interest_id: str, now: float | None = None) -> Interest | None:
        """Delete an interest's pages and return it. Its subject is ignored until `restore`.

        If it has been removed already, nothing changes and the result is None.
        """
        state, wanted = self._state, interest_id.strip().lower()
        _check_time(now := clock.time() if now is None else now)
        for interest, keys in self._grouped(stored.LAST_TIME):
            if wanted in map(_id, keys):
                if len(state.removals) == stored.REMOVALS:
                    raise InputError(
                        f"a profile remembers {stored.REMOVALS} removed interests at most; "
                        "restore one, or erase it"
                    )
                keys.sort(key=lambda key: _id(key) != wanted)
                directions = [state.readings.pop(key).direction for key in keys]
                mean = stored.unpack_directions(directions).mean(axis=0)
                cohesion = min(float(np.linalg.norm(mean)), 1.0)
                state.removals.append(
                    stored.Removal(
                        tuple(keys),
                        stored.pack_direction(mean),
                        cohesion,
                        gist(interest.pages),
                        float(now),
                    )
                )
                return interest
        if self._removal_of(wanted):
            return None
        raise InputError(f"the profile has no interest {interest_id!r:.40}; choose a listed id")

    def removals(self) -> list[Removal]:
        """Return the interests that were removed, the latest first."""
        return [_listed(removal) for removal in reversed(self._state.removals)]

    def restore(self, removal_id: str) -> Removal | None:
        """Undo a removal, and return it. Its pages count again when they are next read.

        If there is no such removal, nothing changes and the result is None.
        """
        if not (removal := self._removal_of(removal_id.strip().lower())):
            return None
        self._state.removals.remove(removal)
        return _listed(removal)

    @property
    def blocked(self) -> frozenset[str]:
        """The advertisers whose ads are never chosen, as `advertiser_name` spells them."""
        return frozenset(self._state.blocked)

    def block(self, advertiser: str) -> None:
        """Never choose this advertiser's ads. Letter case and spacing do not matter."""
        name = advertiser_name(advertiser)
        if not name:
            raise InputError("the advertiser's name is empty; give it as the ad shows it")
        if len(self._state.blocked | {name}) > stored.BLOCKED:
            raise InputError(
                f"a profile blocks {stored.BLOCKED:,} advertisers at most; unblock one"
            )
        self._state.blocked.add(name)

    def unblock(self, advertiser: str) -> None:
        """Allow a blocked advertiser's ads again. Raises InputError if it is not blocked."""
        if advertiser_name(advertiser) not in self._state.blocked:
            raise InputError(f"the advertiser {advertiser!r:.60} is not blocked; check the name")
        self._state.blocked.remove(advertiser_name(advertiser))

    def saw(self, ad_id: str | int, now: float) -> None:
        """Count one view of an ad toward its cap. `now` is in seconds since 1970."""
        _check_time(now)
        if len(str(ad_id)) <= stored.ID_CHARACTERS:  # or a broker could bloat the profile
            shown = [*self._recent_impressions(now), (float(now), ad_id)]
            self._state.impressions = shown[-stored.IMPRESSIONS :]

    def impressions(self, now: float) -> Counter[str | int]:
        """Return how often each ad was shown in the last 24 hours."""
        return Counter(ad_id for _, ad_id in self._recent_impressions(now))

    def _recent_impressions(self, now: float) -> list[tuple[float, str | int]]:
        return [shown for shown in self._state.impressions if abs(now - shown[0]) < CAP_PERIOD]

    @property
    def _least_similarity(self) -> float:
        return self._state.baseline + LEAST_SIMILARITY * (1 - self._state.baseline)

    def _removal_of(self, page_id: str) -> stored.Removal | None:
        return next((one for one in self._state.removals if page_id in map(_id, one.keys)), None)

    def _is_removed(self, key: str, reading: stored.Reading) -> bool:
        """Whether the page was in a removed interest, or would have joined it."""
        removals = self._state.removals
        rows = stored.unpack_directions([reading.direction, *(one.direction for one in removals)])
        return any(
            key in removal.keys or cosine * removal.cohesion >= self._least_similarity
            for removal, cosine in zip(removals, rows[1:] @ rows[0], strict=True)
        )

    def _make_room(self) -> None:
        readings = self._state.readings
        if len(readings) > stored.PAGES:
            lowest, key = min((priority(key, one.time), key) for key, one in readings.items())
            self._state.cutoff = lowest
            del readings[key]

    def _grouped(self, now: float) -> list[tuple[Interest, list[str]]]:
        keys = sorted(self._state.readings)
        if not keys:
            return []
        readings = [self._state.readings[key] for key in keys]
        vectors = stored.unpack_directions([reading.direction for reading in readings])
        # An old page that stayed in the sample also carries the weight of those that were dropped.
        times = np.array([max(min(one.time, now), self._state.cutoff) for one in readings])
        weights = np.exp2(np.maximum((times - times.max()) / HALF_LIFE, -60))
        weights /= weights.sum()
        grouped = []
        for rows in group(vectors, self._least_similarity):
            centre = weights[rows] @ vectors[rows]
            ranked = np.array(rows)[np.argsort(-(vectors[rows] @ centre), kind="stable")]
            labels = tuple(readings[row].label for row in ranked)
            vector = np.asarray(centre / np.linalg.norm(centre), np.float32)
            weight = float(weights[rows].sum())
            interest = Interest(_id(keys[ranked[0]]), labels[0], weight, labels, vector)
            grouped.append((interest, [keys[row] for row in ranked]))
        return sorted(grouped, key=lambda pair: -pair[0].weight)


def page_key(label: str) -> str:
    """Return the hash that identifies a page by its title, whatever its case and spacing."""
    return _key(" ".join(label.casefold().split()).encode(errors="replace"))


def priority(key: str, time: float) -> float:
    """Return a page's sampling priority. The profile keeps the pages with the highest.

    It is the logarithm of weight / u, expressed as a time, where u is the key scaled to (0, 1].
    """
    return time - HALF_LIFE * math.log2((int(key, 16) + 1) / 16**stored.KEY_DIGITS)


def advertiser_name(name: str) -> str:
    """Normalise a name, so that "Acme  Ltd" and "ACME Ltd" are the same advertiser."""
    return _tidy(name.casefold())


def _listed(removal: stored.Removal) -> Removal:
    [vector] = stored.unpack_directions([removal.direction])
    return Removal(_id(removal.keys[0]), removal.label, removal.time, vector)


def _key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[: stored.KEY_DIGITS]


def _id(key: str) -> str:
    return key[-_ID_DIGITS:]


def _tidy(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())[: stored.LABEL_CHARACTERS]


def _checked(page: Page) -> NDArray[np.float64]:
    vector = np.asarray(page.vector, np.float64)
    if vector.ndim != 1 or len(vector) > limits.DENSE_DIMENSIONS or not np.isfinite(vector).all():
        raise InputError(
            f"a page's vector is one row of up to {limits.DENSE_DIMENSIONS:,} finite numbers"
        )
    if len(page.encoder) > stored.FINGERPRINT_CHARACTERS or not 0 <= page.baseline <= 1:
        raise InputError("a page's encoder or baseline is out of range; make it with make_page")
    _check_time(page.time)
    return vector


def _check_time(time: float) -> None:
    if not 0 <= time <= stored.LAST_TIME:
        raise InputError(f"the time {time!r} is out of range; give seconds since 1970")


def dot_products(rows: NDArray[Any], others: NDArray[Any]) -> NDArray[np.float32]:
    """Return `rows @ others.T` without BLAS, whose idle threads would spin on after a request."""
    rows, others = np.asarray(rows, np.float32), np.asarray(others, np.float32)
    return np.asarray(np.einsum("id,jd->ij", rows, others))


def group(vectors: NDArray[np.float32], least_similarity: float) -> list[list[int]]:
    """Cluster unit vectors by average linkage, and return the row numbers of each cluster.

    Two clusters merge if the mean cosine between their rows is at least `least_similarity`. The
    nearest-neighbour chain algorithm finds each pair to merge, so the work is quadratic.
    """
    similar = dot_products(vectors, vectors).astype(np.float64)
    similar = (similar + similar.T) / 2  # a chain could loop if rounding broke the symmetry
    np.fill_diagonal(similar, -np.inf)
    growing = {row: [row] for row in range(len(vectors))}
    finished: list[list[int]] = []
    chain: list[int] = []
    while growing:
        chain = chain or [next(iter(growing))]
        last = chain[-1]
        nearest = int(similar[last].argmax())
        if similar[last, nearest] < least_similarity:
            finished.append(growing.pop(chain.pop()))
        elif len(chain) > 1 and similar[last, chain[-2]] == similar[last, nearest]:
            chain.pop()
            kept = chain.pop()
            share = len(growing[last]) / (len(growing[last]) + len(growing[kept]))
            similar[kept] = similar[:, kept] = share * similar[last] + (1 - share) * similar[kept]
            growing[kept] += growing.pop(last)
        else:
            chain.append(nearest)
            continue
        similar[:, last] = -np.inf
    return finished
