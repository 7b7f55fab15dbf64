"""The client that chooses ads for the person at this computer."""

import os
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from nearveil.ads.choose import Ad, AdRequest
from nearveil.ads.profile import Profile
from nearveil.ads.targeting import Targeting
from nearveil.advertising.profile_encoder import check_encoder
from nearveil.client.blocking import Client
from nearveil.client.query import check_text_space, warn_of_unmatched
from nearveil.core.fingerprints import same_items
from nearveil.core.work import Progress, silent
from nearveil.errors import InputError, WrongSpaceError
from nearveil.search.manifest import Manifest
from nearveil.search.searcher.choice import Plan
from nearveil.search.wire.conditions import Where
from nearveil.search.wire.steps import Transport
from nearveil.text import Encoder, EncoderLike

if TYPE_CHECKING:
    from nearveil.tables.times import DateOrder
    from nearveil.visits.people import Aliases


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

    The keywords are those of `Client`.

    Args:
        broker: A broker's URL, an index file, a `Broker` in this process, or any other transport.
        profile: The profile to use and add to. By default it is new, and only in memory.
    """

    def __init__(
        self,
        broker: str | os.PathLike[str] | Transport,
        profile: Profile | None = None,
        *,
        encoder: EncoderLike = None,
        timeout: float = 30.0,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(broker, encoder=encoder, timeout=timeout, token=token, ca_file=ca_file)
        self.profile = profile or Profile()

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
        year: int | None = None,
    ) -> None:
        """Add a history's pages to the profile, as `read_history` does. Nothing is sent."""
        from nearveil.advertising.history import read_history  # The slim client lacks Polars.

        read_history(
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
        now: float | None = None,
    ) -> list[Ad]:
        """Return up to k ads, best first, and count them in the profile as shown.

        Args:
            k: How many ads to return.
            where: Conditions on the index's filters, as for `search`.
            distinct: The field of which no two ads share a value, as for `search`.
            cap: The most times that the profile is shown one ad in 24 hours.
            blocked: Advertisers to leave out, beside those that the profile blocks.
            bids: Ads rank by score times expected revenue to this power, so 0 ignores bids.
            now: The time, in seconds since 1970, if it is not the present.
        """
        targeting = Targeting(where=where, distinct=distinct, cap=cap, blocked=blocked, bids=bids)
        check_encoder(self.profile, encoder := self._encoder.suited_to(self.profile.encoder))
        request = _PageRequest(self.profile, k, targeting, now)
        request.encoder = encoder
        outcome = request.send(self._searcher)
        ads = request.ads_of(outcome)
        for ad in ads:
            self.profile.saw(ad.hit.id, request.now)
        warn_of_unmatched(outcome, request.conditions)
        # Refused only now, or a broker could tell from our silence that we block someone.
        if (
            targeting.blocked
            and outcome.manifest
            and "advertiser" not in outcome.manifest.traits.terms
        ):
            raise InputError(
                "this catalogue names no advertisers, so none can be blocked; "
                "build it with a column named advertiser"
            )
        return ads
