"""Identify and authenticate people from their browsing. Names load on first use."""

from typing import TYPE_CHECKING

from nearveil.core.lazy import lazy_names

if TYPE_CHECKING:
    from nearveil.identity.gallery.enrolment import Enrolment
    from nearveil.identity.gallery.gallery import Gallery
    from nearveil.identity.gallery.results import (
        Candidate,
        Identification,
        Member,
        Timeline,
        Verification,
    )
    from nearveil.identity.gallery.watch import Watch
    from nearveil.identity.monitor.incidents import Incident

__all__ = [
    "Candidate",
    "Enrolment",
    "Gallery",
    "Identification",
    "Incident",
    "Member",
    "Timeline",
    "Verification",
    "Watch",
]

__getattr__, __dir__ = lazy_names(
    globals(),
    {
        "Candidate": "nearveil.identity.gallery.results",
        "Enrolment": "nearveil.identity.gallery.enrolment",
        "Gallery": "nearveil.identity.gallery.gallery",
        "Identification": "nearveil.identity.gallery.results",
        "Incident": "nearveil.identity.monitor.incidents",
        "Timeline": "nearveil.identity.gallery.results",
        "Member": "nearveil.identity.gallery.results",
        "Verification": "nearveil.identity.gallery.results",
        "Watch": "nearveil.identity.gallery.watch",
    },
)
