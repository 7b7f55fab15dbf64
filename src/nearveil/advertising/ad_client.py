"""The client that chooses ads for the person at this computer."""

import os
import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from nearveil.ads.choose import Ad, AdRequest
from nearveil.ads.profile import Profile
from nearveil.ads.reporting import Event, Kind
from nearveil.ads.targeting import Targeting
from nearveil.advertising.places import Places, click_code, click_of
from nearveil.advertising.profile_encoder import check_encoder
from nearveil.client.blocking import Client
from nearveil.client.query import check_text_space, warn_of_unmatched
from nearveil.core.fingerprints import same_items
from nearveil.core.work import Progress, silent
from nearveil.errors import DamagedRecordError, InputError, NearveilError, WrongSpaceError
from nearveil.search.manifest import Manifest
from nearveil.search.searcher.choice import Plan
from nearveil.search.searcher.session import Outcome
from nearveil.search.wire.conditions import Where
from nearveil.search.wire.pace import Pace
from nearveil.search.wire.steps import Transport
from nearveil.text import Encoder, EncoderLike

if TYPE_CHECKING:
    from nearveil.advertising.reporter import Reporter
    from nearveil.tables.times import DateOrder
    from nearveil.visits.people import Aliases

_EVENT_SECONDS = 5e-4
"""The time allowed for making one event. It is longer than hashing the longest ad id takes."""
_REMEMBERED_CLICKS = 1_000


class _PageRequest(AdRequest):
    """A request that refuses an index unless it was built from text with the pages' encoder."""

    encoder: Encoder

    def plan(self, manifest: Manifest) -> Plan:
        if not manifest.space.encoder:
            raise WrongSpaceError(
                "this index was not built from text, so pages cannot be matched with it; "
                "build it from a catalogue with titles"
            )
        if not same_items(manifest.space.encoder, self.encoder.fingerprint):
            check_text_space(manifest.space, self.encoder)
        return super().plan(manifest)


class AdClient(Client):
    """Chooses ads from a broker, which learns neither the profile, the rules nor the ads.

    The other keywords are those of `Client`.

    Args:
        broker: A broker's URL, an index file, a `Broker` in this process, or any other transport.
        profile: The profile to use and add to. The default is an empty one in memory.
        relay: The URL of the publisher's relay. The client then sends it sealed reports of the
            ads, and searches only a version of the index that the relay lists.
    """

    def __init__(
        self,
        broker: str | os.PathLike[str] | Transport,
        profile: Profile | None = None,
        *,
        relay: str | None = None,
        encoder: EncoderLike = None,
        timeout: float = 30.0,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(broker, encoder=encoder, timeout=timeout, token=token, ca_file=ca_file)
        self.profile = profile or Profile()
        self._reporter: Reporter | None = None
        self._clicks: deque[Event] = deque(maxlen=_REMEMBERED_CLICKS)
        if relay is not None:
            from nearveil.advertising import reporter  # The slim client may lack its library.

            self._reporter = reporter.Reporter(relay, timeout, ca_file)
            self._searcher = reporter.VouchedSearcher(self._searcher.transport, self._reporter)

    def read(
        self,
        history: object = (),
        *,
        allow: Collection[str] = (),
        timezone: str | None = None,
        progress: Progress = silent,
        user: str | None = None,
        user_column: str | None = None,
        time_column: str | None = None,
        date_column: str | None = None,
        url_column: str | None = None,
        host_column: str | None = None,
        title_column: str | None = None,
        category_column: str | None = None,
        date_order: "DateOrder | None" = None,
        include_synced: bool = False,
        my_browsers: bool = False,
        aliases: "Aliases" = None,
        encoding: str | None = None,
        column_names: Sequence[str] = (),
        sheet: str | None = None,
        year: int | None = None,
    ) -> int:
        """Add a history's pages to the profile, as `read_history` does. Nothing is sent."""
        arguments = {name: value for name, value in locals().items() if name != "self"}
        from nearveil.advertising.history import read_history  # The slim client lacks Polars.

        return read_history(self.profile, encoder=self._encoder, **arguments)

    def ads(
        self,
        k: int = 3,
        *,
        where: Where = None,
        distinct: str | bool = True,
        cap: int | None = None,
        blocked: Collection[str] = (),
        bids: float = Targeting.bids,
        seen: bool = True,
        now: float | None = None,
    ) -> list[Ad]:
        """Return up to k ads, best first, and count and report them as seen.

        Args:
            k: How many ads to return.
            where: Conditions on the index's filters, as for `search`.
            distinct: A field in which the ads must all differ, as for `search`.
            cap: The most times that the profile is shown one ad in 24 hours.
            blocked: Advertisers to leave out, beside those that the profile blocks.
            bids: Ads rank by score times expected revenue to this power, so 0 ignores bids.
            seen: Whether the ads are shown at once. If not, pass the list to `seen` when they are.
                A damaged record then leaves its place empty, and raises nothing.
            now: The time, in seconds since 1970, if it is not the present.
        """
        targeting = Targeting(where=where, distinct=distinct, cap=cap, blocked=blocked, bids=bids)
        check_encoder(self.profile, encoder := self._encoder.suited_to(self.profile.encoder))
        if self._reporter:
            targeting = replace(targeting, notice=self._reporter.notice())
        request = _PageRequest(self.profile, k, targeting, now)
        request.encoder = encoder
        outcome = request.send(self._searcher)
        if not seen and isinstance(outcome.error, DamagedRecordError):
            outcome = replace(outcome, error=None)  # or the caller would never get to `seen`
        try:
            ads = request.ads_of(outcome)
            _check_blocks(targeting, outcome)
        except NearveilError:
            if seen and outcome.manifest:  # The search finished, so missing reports would leak.
                self.seen(Places([], k, outcome.version))
            raise
        places = Places(ads, k, outcome.version)
        if seen:
            self.seen(places, now=request.now)
        if self._reporter:
            places[:] = [replace(ad, click_code=click_code(ad)) for ad in ads]
        warn_of_unmatched(outcome, request.conditions)
        return places

    def seen(
        self, ads: list[Ad], places: Iterable[int] | None = None, *, now: float | None = None
    ) -> None:
        """Count and report the places of `ads(seen=False)` that have come into view, each once.

        Call it when a place is on the screen, whether or not an ad fills it. An empty place is
        reported as a blank, so that the reports say nothing of how many ads there were.

        Args:
            ads: The list that `ads` returned, and not a copy of it.
            places: The places' numbers, from 0 to k - 1. By default it is all k of them.
            now: The time, in seconds since 1970, if it is not the present.
        """
        if not isinstance(ads, Places):
            raise InputError(
                "give the very list that `ads` returned, and pick from it with places="
            )
        shown = ads.take(places)
        if self._reporter:
            with (pace := Pace(len(shown) * _EVENT_SECONDS)).spending():
                ids = [ad.hit.id if ad else None for ad in shown]
                events = [Event.new(ads.version, one, Kind.IMPRESSION) for one in ids]
            self._searcher.run(pace.wait_out())
            self._reporter.report(events)
        for ad in filter(None, shown):
            self.profile.saw(ad.hit.id, time.time() if now is None else now)

    def clicked(self, ad: Ad | str) -> None:
        """Report a click on an ad, or on the ad with this `click_code`. It counts only once.

        With no relay, this does nothing.
        """
        if self._reporter:
            event = click_of(ad if isinstance(ad, str) else ad.click_code)
            if event not in self._clicks:
                self._reporter.report([event])
                self._clicks.append(event)

    def close(self) -> None:
        """Close any open connection, and resend any reports that the relay has not accepted."""
        super().close()
        if self._reporter:
            self._reporter.report([])


def _check_blocks(targeting: Targeting, outcome: Outcome) -> None:
    """Refuse blocks that cannot work. Before the search, that would reveal them to the broker."""
    if targeting.blocked and outcome.manifest and "advertiser" not in outcome.manifest.traits.terms:
        raise InputError(
            "this catalogue names no advertisers, so none can be blocked; "
            "build it with a column named advertiser"
        )
