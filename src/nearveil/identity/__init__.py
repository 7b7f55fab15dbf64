"""Identify and authenticate people from their browsing. Names load on first use."""

from typing import TYPE_CHECKING

from nearveil.core.lazy import lazy_names

if TYPE_CHECKING:
    from nearveil.identity.gallery.enrolment import Enrolment
    from nearveil.identity.gallery.gallery import Gallery, Watch
    from nearveil.identity.gallery.results import (
        Alarm,
        Candidate,
        Identification,
        Member,
        Verification,
    )

__all__ = [
    "Alarm",
    "Candidate",
    "Enrolment",
    "Gallery",
    "Identification",
    "Member",
    "Verification",
    "Watch",
]

__getattr__, __dir__ = lazy_names(
    globals(),
    {
        "Alarm": "nearveil.identity.gallery.results",
        "Candidate": "nearveil.identity.gallery.results",
        "Enrolment": "nearveil.identity.gallery.enrolment",
        "Gallery": "nearveil.identity.gallery.gallery",
        "Identification": "nearveil.identity.gallery.results",
        "Member": "nearveil.identity.gallery.results",
        "Verification": "nearveil.identity.gallery.results",
        "Watch": "nearveil.identity.gallery.gallery",
    },
)
