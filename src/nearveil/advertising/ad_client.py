"""The client that chooses ads for the person at this computer."""

import os
from collections.abc import Collection
from typing import Any

from nearveil.ads.choose import Ad, AdRequest
from nearveil.ads.profile import Profile
from nearveil.ads.targeting import Targeting
from nearveil.advertising.history import check_encoder, read_history
from nearveil.client.blocking import Client
from nearveil.client.query import check_text_space, warn_of_unmatched
from nearveil.errors import InputError, WrongSpaceError
from nearveil.search.manifest import Manifest
from nearveil.search.searcher.choice import Plan
from nearveil.search.wire.steps import Transport
from nearveil.text import Encoder


class _PageRequest(AdRequest):
    """A request that refuses an index which no page of its encoder could match."""

    encoder: Encoder

    def plan(self, manifest: Manifest) -> Plan:
        if not manifest.space.encoder:
            raise WrongSpaceError(
                "this index was not built from text, so pages cannot be matched with it; "
                "build it from a catalogue with titles"
            )
        check_text_space(manifest.space, self.encoder)
        return super().plan(manifest)


class AdClient(Client):
    """Chooses ads from a broker, which learns neither the profile, the rules nor the ads.

    Args:
        broker: A broker's URL, a `Broker` in this process, or any other transport.
        profile: The profile to use and add to. By default it is new, and only in memory.
        options: As for `Client`: `encoder`, `timeout`, `token` and `ca_file`.
    """

    def __init__(
        self,
        broker: str | os.PathLike[str] | Transport,
        profile: Profile | None = None,
        **options: Any,
    ) -> None:
        super().__init__(broker, **options)
        self.profile = profile or Profile()

    def read(self, history: object = (), *, allow: Collection[str] = (), **options: Any) -> None:
        """Add a history's pages to the profile, as `read_history` does. Nothing is sent."""
        read_history(self.profile, history, encoder=self._encoder, allow=allow, **options)

    def ads(self, k: int = 3, *, now: float | None = None, **rules: Any) -> list[Ad]:
        """Return up to k ads, best first. `rules` are the fields of `Targeting`."""
        targeting = Targeting(**rules)
        check_encoder(self.profile, self._encoder)
        request = _PageRequest(self.profile, k, targeting, now)
        request.encoder = self._encoder
        outcome = request.send(self._searcher)
        ads = request.ads_of(outcome)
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
