"""The Python half of the browser slot. It runs in a web worker, and static/worker.js calls it.

Jobs and answers are JSON, with bytes in base64. static/state.js says what the device stores.
"""

import time
from collections import Counter
from contextlib import suppress
from typing import Any, Literal

import msgspec
import numpy.fft  # noqa: F401  (NumPy would put this off until the first request)

from nearveil import limits
from nearveil.ads.choose import Ad, AdRequest, Targeting, cosine_of
from nearveil.ads.page import read_tag
from nearveil.ads.profile import Profile, advertiser_name
from nearveil.ads.reporting import Notice, ad_key
from nearveil.core.fingerprints import same_items
from nearveil.errors import BrokerError, DamagedRecordError, InputError, NearveilError
from nearveil.search.manifest import Manifest, version_of
from nearveil.search.searcher.dialogue import Searcher
from nearveil.search.searcher.session import Outcome
from nearveil.search.wire.http import MANIFEST_PATH, OK, QUERY_PATH, check_length, refusal

_NO_ANSWER, _UNAUTHORIZED = 0, 401
_BEAT_SECONDS = 0.5
_STRONG_SHARE = 0.5
"""A spare ad may take a turn if it matches at least half as well as an ad that it would replace."""
_OTHER_ENCODER = (
    "the ads are picked at random, since the tags of the pages read and the broker's index come "
    "from different encoders; run `nearveil tag` again with the --encoder that built the index"
)

Json = dict[str, Any]

_searchers: dict[str, Searcher] = {}


class Entry(msgspec.Struct):
    """One action of the reader, which a page recorded for Python to apply later."""

    action: Literal["read", "saw", "remove", "restore", "block", "unblock"]
    time: float
    id: str = ""
    """The id of the ad or the interest, or the name of the advertiser."""
    tag: dict[str, str] = {}


class Journalled(msgspec.Struct):
    """A stored profile, and the actions that have yet to be applied to it."""

    profile: bytes
    journal: list[Entry]


class Order(msgspec.Struct, rename="camel"):
    """A page's request for a new stock."""

    profile: bytes
    k: int
    where: str | None
    cap: int | None
    encoder: str
    """The encoder's fingerprint from the page's tag, or "" if the page has no tag."""
    timed_from: float | None = None
    """The time of the broker's last answer, in Unix seconds, if it could time us from then."""
    notice: Notice | None = None


class WorkerTransport:
    """Reaches the broker through `openBroker` in static/broker.js. It never retries."""

    def __init__(self, broker: Any, notice: Notice | None) -> None:
        self._broker, self._notice = broker, notice
        self.fetched: str | None = None
        """The version of the manifest that the broker sent, if it was asked for one."""

    def accepts(self, version: str) -> bool:
        """Say whether the relay lists this version. Any other might be made to mark this reader."""
        return self._notice is None or version in self._notice.versions

    def manifest(self, fresh: bool) -> bytes:
        stored = None if fresh else self._broker.storedManifest()
        if stored and self.accepts(version_of(manifest := stored.to_bytes())):
            return bytes(manifest)
        manifest = self._call(MANIFEST_PATH, None, limits.MANIFEST_BYTES)
        self.fetched = version_of(manifest)
        if not self.accepts(self.fetched):
            raise BrokerError(
                f"the relay does not vouch for the manifest from {self._broker.url}; check that "
                "its --broker is this one, or wait until it has seen the new index"
            )
        self._broker.storeManifest(to_javascript(manifest))
        return manifest

    def exchange(self, request: bytes, reply_limit: int) -> bytes:
        return self._call(QUERY_PATH, to_javascript(request), reply_limit)

    def _call(self, path: str, body: Any, limit: int) -> bytes:
        url = self._broker.url
        status, media_type, content = self._broker.call(path, body, limit)
        if status == _NO_ANSWER:
            raise BrokerError(
                f"no answer from the broker at {url}, and browsers hide the reason. Check that "
                "the broker is running, that its --allow-origin names this site, and that this "
                "site's connect-src names the broker. If that address answers with a web page, "
                "use the one that `nearveil serve` listens on"
            )
        if status == _UNAUTHORIZED:
            raise BrokerError(
                f"the broker at {url} wants a token, which a page cannot keep secret; "
                "serve the slot from a broker that has no --token-file"
            )
        if status != OK:
            raise refusal(url, path, status)
        if media_type.startswith("text/html"):
            raise BrokerError(
                f"{url}{path} answered with a web page; set the slot's broker to the address "
                "that `nearveil serve` listens on"
            )
        check_length(content.length, limit)
        return bytes(content.to_bytes())


def to_javascript(data: bytes) -> Any:
    """Copy bytes into a JavaScript Uint8Array."""
    from pyodide.ffi import to_js  # type: ignore[import-not-found]

    return to_js(data)


def fold(job: str) -> str:
    """Apply a journal to a profile. Returns the profile, its summary, and notes for the console."""
    given = msgspec.json.decode(job, type=Journalled)
    profile, notes = _opened(given.profile), set()
    for entry in given.journal:
        try:
            _apply(entry, profile)
        except InputError as error:
            if entry.action not in ("unblock", "remove"):  # another tab may have done these first
                notes.add(str(error))
    answer = {"profile": profile.to_bytes(), "summary": _summary(profile), "notes": notes}
    return msgspec.json.encode(answer).decode()


def refill(job: str, broker: Any) -> str:
    """Fetch a stock. Returns the index's version if it is known, and the ads or an error."""
    try:
        answer = _refill(msgspec.json.decode(job, type=Order), broker)
    except msgspec.ValidationError as error:
        answer = {"error": f"the relay's notice is malformed: {error}"}
    except NearveilError as error:
        answer = {"error": str(error)}
    except ModuleNotFoundError as error:
        if error.name != "numpy.random":
            raise
        answer = {"needsRandom": True}  # the route needs it, and no query has been sent yet
    return msgspec.json.encode(answer).decode()


def _opened(stored: bytes) -> Profile:
    with suppress(InputError):  # failing would show the broker which readers' profiles are damaged
        return Profile.from_bytes(stored)
    return Profile()


def _apply(entry: Entry, profile: Profile) -> None:
    match entry.action:
        case "read":
            profile.read(read_tag(entry.tag, entry.time))
        case "saw":
            profile.saw(entry.id, entry.time)
        case "remove":
            profile.remove(entry.id, entry.time)
        case "restore":
            profile.restore(entry.id)
        case "block":
            profile.block(entry.id)
        case "unblock":
            profile.unblock(entry.id)


def _summary(profile: Profile) -> Json:
    """Return what pages need to know of a profile without running Python."""
    now, seen = time.time(), Counter[str]()
    for ad, times in profile.impressions(now).items():
        seen[str(ad)] += times
    return {
        "interests": [interest.as_dict() for interest in profile.interests(now)],
        "removals": [removal.as_dict() for removal in reversed(profile.removals())],
        "blocked": sorted(profile.blocked),
        "seen": list(seen.items()),
    }


def _refill(order: Order, broker: Any) -> Json:
    transport = WorkerTransport(broker, order.notice)
    searcher = _searchers.setdefault(broker.url, Searcher(transport))
    searcher.transport = transport
    if searcher.session and not transport.accepts(searcher.session.version):
        searcher.session = None
    rules = Targeting(where=order.where, cap=order.cap, notice=order.notice)
    profile = _opened(order.profile)
    request = AdRequest(profile, order.k, rules, None)
    if order.timed_from:  # Pad the work to whole beats, so the broker learns only their number.
        time.sleep(_BEAT_SECONDS - max(time.time() - order.timed_from, 0) % _BEAT_SECONDS)
    outcome = request.send(searcher)
    answer: Json = {"ended": time.time()}
    if not outcome.manifest:
        return answer | {"version": transport.fetched, "error": str(outcome.error)}
    answer |= {"version": outcome.version, "isAnswered": True}
    try:
        ads = _ads_in_turn(request, outcome)
        answer["notes"] = outcome.manifest.traits.unmatched(request.conditions)
        _check_fit(outcome.manifest, order, request)
    except NearveilError as error:
        return answer | {"error": str(error)}
    # This is no error, since the requests of the slot's fallback would reveal the profile's state.
    if profile.encoder and not same_items(profile.encoder, outcome.manifest.space.encoder):
        answer["notes"] = [*answer["notes"], _OTHER_ENCODER]
    return answer | {"ads": _stock(ads, outcome, order.k)}


def _ads_in_turn(request: AdRequest, outcome: Outcome) -> list[Ad]:
    """Return the ads with the interests taking turns, so that the first few are a fair mix."""
    try:
        ads = {ad.hit.id: ad for ad in request.ads_of(outcome)}
    except DamagedRecordError:
        return []  # a page that reacted would tell a cheating broker which record was fetched
    return [ads[hit.id] for _, hit in outcome.found if hit.id in ads]


def _check_fit(manifest: Manifest, order: Order, request: AdRequest) -> None:
    """Raise for a publisher's mistake. This runs after the request, and reads no profile or ad."""
    if not manifest.space.encoder:
        raise InputError(
            "the broker's index was not built from text, so no page can match an ad; "
            "build it again from the ads' titles and descriptions, with --text"
        )
    if order.encoder and not same_items(order.encoder, manifest.space.encoder):
        raise InputError(
            "this page's tag and the broker's index come from different encoders; "
            "run `nearveil tag` again with the --encoder that built the index"
        )
    if not manifest.traits.allowed(request.conditions).any():
        raise InputError(f"no ad passes where={order.where!r:.200}; loosen it")


def _stock(ads: list[Ad], outcome: Outcome, k: int) -> list[Json]:
    """Return the ads as they are stored. Half of the k fill a page, and the rest are spares."""
    cosines = [cosine_of(ad.hit, outcome) for ad in ads]
    least = _STRONG_SHARE * min(cosines[: k // 2], default=0)
    return [
        _stocked(ad) | {"isStrong": rank < k // 2 or cosines[rank] >= least}
        for rank, ad in enumerate(ads)
    ]


def _stocked(ad: Ad) -> Json:
    """Return all that a page needs to show, check and report an ad without Python."""
    record = {
        name: str(value)
        for name, value in ad.hit.record.items()
        if isinstance(value, str | int | float)
    }
    # The manifest names an advertiser in lower case, and the record as it is spelt.
    advertiser = advertiser_name(ad.hit.terms.get("advertiser", ""))
    spellings = {advertiser_name(value): value for value in record.values()}
    return {
        "id": str(ad.hit.id),
        "key": ad_key(ad.hit.id).hex(),
        "version": ad.version,
        "record": record,
        "terms": ad.hit.terms,
        "advertiser": advertiser and spellings.get(advertiser, advertiser),
        "blockedAs": advertiser,
        "page": ad.page,
        "otherPages": len(ad.interest.pages) - 1 if ad.interest else 0,
    }
