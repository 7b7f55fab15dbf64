"""The slot's Python. It runs in a browser's worker, and does the jobs that pages send there."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import numpy.fft  # noqa: F401  (NumPy would put this off until the first request)

from nearveil import limits
from nearveil.ads.choose import Ad, AdRequest, Targeting
from nearveil.ads.page import read_tag
from nearveil.ads.profile import Profile, advertiser_name
from nearveil.errors import BrokerError, DamagedRecordError, InputError, NearveilError
from nearveil.search.searcher.dialogue import Searcher
from nearveil.search.wire.http import MANIFEST_PATH, OK, QUERY_PATH, check_length, refusal

_NO_ANSWER = 0

Json = dict[str, Any]

_searchers: dict[str, Searcher] = {}


class WorkerTransport:
    """Calls the object that `openBroker` returns in static/broker.js. It never retries."""

    def __init__(self, broker: Any) -> None:
        self.broker = broker

    def manifest(self, fresh: bool) -> bytes:
        if not fresh and (stored := self.broker.storedManifest()):
            return stored.to_bytes()
        manifest = self._call(MANIFEST_PATH, None, limits.MANIFEST_BYTES)
        self.broker.storeManifest(to_javascript(manifest))
        return manifest

    def exchange(self, request: bytes, reply_limit: int) -> bytes:
        return self._call(QUERY_PATH, to_javascript(request), reply_limit)

    def _call(self, path: str, body: Any, limit: int) -> bytes:
        status, content = self.broker.call(path, body, limit)
        if status == _NO_ANSWER:
            raise BrokerError(
                f"no answer from the broker at {self.broker.url}; check that it is running, that "
                "its --allow-origin names this site, and that this site's connect-src names it"
            )
        if status != OK:
            raise refusal(self.broker.url, path, status)
        check_length(content.length, limit)
        return content.to_bytes()


def to_javascript(data: bytes) -> Any:
    """A copy, as a Uint8Array."""
    from pyodide.ffi import to_js  # type: ignore[import-not-found]

    return to_js(data)


def run(job: str, stored: Any, save: Callable[[Any], None], broker: Any) -> str:
    """Do one job on the stored profile. Jobs and answers are JSON."""
    profile = Profile()
    with suppress(InputError):  # failing would show the broker which readers' profiles are damaged
        profile = Profile.from_bytes(stored.to_bytes()) if stored else profile
    before = profile.to_bytes()
    try:
        answer = _do(msgspec.json.decode(job), profile, broker)
    except NearveilError as error:
        answer = {"error": str(error)}
    except ModuleNotFoundError as error:
        if error.name != "numpy.random":
            raise
        answer = {"needsRandom": True}  # for the manifest's route, so no query has gone yet
    if (after := profile.to_bytes()) != before:
        save(to_javascript(after))
    return msgspec.json.encode(answer).decode()


def _do(job: Json, profile: Profile, broker: Any) -> Json:
    now = time.time()
    match job["action"]:
        case "ads":
            return _ads(job, profile, broker, now)
        case "show":
            interests = [interest.as_dict() for interest in profile.interests(now)]
            return {"interests": interests, "blocked": sorted(profile.blocked)}
        case "read":
            profile.read(read_tag(job["tag"], now))
        case "remove":
            profile.remove(job["interest"])
        case "block":
            profile.block(job["advertiser"])
        case "unblock":
            profile.unblock(job["advertiser"])
    return {}


def _ads(job: Json, profile: Profile, broker: Any, now: float) -> Json:
    searcher = _searchers.setdefault(broker.url, Searcher(WorkerTransport(broker)))
    searcher.transport = WorkerTransport(broker)  # this job's timeout
    request = AdRequest(profile, job["k"], Targeting(where=job["where"], cap=job["cap"]), now)
    outcome = request.send(searcher)
    try:
        ads = request.ads_of(outcome)
    except DamagedRecordError:
        ads = []  # a page that reacted would tell a cheating broker which record was fetched
    for ad in ads:
        profile.saw(ad.hit.id, now)
    notes = outcome.manifest.traits.unmatched(request.conditions) if outcome.manifest else []
    return {"ads": [_ad(ad) for ad in ads], "notes": notes}


def _ad(ad: Ad) -> Json:
    record = {
        name: value for name, value in ad.hit.record.items() if isinstance(value, str | int | float)
    }
    # The manifest names an advertiser in lower case, and the record as it is spelt.
    advertiser = ad.hit.terms.get("advertiser")
    spellings = {advertiser_name(str(value)): str(value) for value in record.values()}
    return {
        "id": ad.hit.id,
        "record": record,
        "advertiser": advertiser and spellings.get(advertiser, advertiser),
        "why": ad.why,
        "interest": ad.interest and ad.interest.as_dict(),
    }
