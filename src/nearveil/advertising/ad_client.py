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
"""More than it takes to hash the longest id that a broker can give an ad."""
_REMEMBERED_CLICKS = 1_000


class _PageRequest(AdRequest):
    """A request that refuses an index which no page of its encoder could match."""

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
        profile: The profile to use and add to. By default it is new, and only in memory.
        relay: The URL of the publisher's relay. Ads are then reported to it, sealed, and only an
            index that it vouches for is searched.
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
        from nearveil.advertising.history import read_history  # The slim client lacks Polars.

        return read_history(
            self.profile,
            history,
            encoder=self._encoder,
            allow=allow,
            timezone=timezone,
            progress=progress,
            user=user,
            user_column=user_column,
            time_column=time_column,
            date_column=date_column,
            url_column=url_column,
            host_column=host_column,
            title_column=title_column,
            category_column=category_column,
            date_order=date_order,
            include_synced=include_synced,
            my_browsers=my_browsers,
            aliases=aliases,
            encoding=encoding,
            column_names=column_names,
            sheet=sheet,
            year=year,
        )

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
            distinct: The field of which no two ads share a value, as for `search`.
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
            if seen and outcome.manifest:  # the search was whole, so silence would tell of this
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
            ads: The very list that `ads` returned.
            places: The places' numbers, from 0 to k - 1. By default it is all k of them.
            now: The time, in seconds since 1970, if it is not the present.
        """
        if not isinstance(ads, Places):
            raise InputError("give the very list that `ads` returned, and name some by places=")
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
        """Close any connection that is open, and try again any reports that were not taken."""
        super().close()
        if self._reporter:
            self._reporter.report([])


def _check_blocks(targeting: Targeting, outcome: Outcome) -> None:
    """Refused only after the search, or a broker could tell from silence that we block someone."""
    if targeting.blocked and outcome.manifest and "advertiser" not in outcome.manifest.traits.terms:
        raise InputError(
            "this catalogue names no advertisers, so none can be blocked; "
            "build it with a column named advertiser"
        )
