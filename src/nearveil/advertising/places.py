"""Track which places of a request have been reported, and encode clicks as text."""

import base64
import struct
from collections.abc import Iterable

from nearveil.ads.choose import Ad
from nearveil.ads.reporting import Event, Kind
from nearveil.errors import InputError


class Places(list[Ad]):
    """The ads of one request, best first. They fill the first of its k places."""

    def __init__(self, ads: Iterable[Ad], k: int, version: str) -> None:
        super().__init__(ads)
        self.version = version
        # This is separate from the list, which the caller may sort or shorten.
        self._unseen: dict[int, Ad | None] = dict.fromkeys(range(k)) | dict(enumerate(self))
        self._count = k

    def take(self, places: Iterable[int] | None) -> list[Ad | None]:
        """Return the ad or None in each of these places, or in all. Each place is returned once."""
        every = range(self._count)
        numbers = list(every if places is None else places)
        if any(number not in every for number in numbers):
            raise InputError(f"name places by their numbers, from 0 to {self._count - 1}")
        return [self._unseen.pop(number) for number in numbers if number in self._unseen]


def click_code(ad: Ad) -> str:
    """Encode a click's event as text. Its nonce is fixed, so the ledger counts it only once."""
    return base64.urlsafe_b64encode(
        Event.new(ad.version, ad.hit.id, Kind.CLICK).to_bytes()
    ).decode()


def click_of(code: str) -> Event:
    """Decode the result of `click_code`."""
    try:
        event = Event.from_bytes(base64.urlsafe_b64decode(code))
    except (ValueError, struct.error):
        event = None
    if not event or event.kind != Kind.CLICK:
        raise InputError("that is not a click code; give the one that came with the ad, whole")
    return event
