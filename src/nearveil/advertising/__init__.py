"""Private ads on a computer. This package encodes pages and reads histories for `nearveil.ads`.

client = AdClient("http://127.0.0.1:8400")
client.read("history.csv")
ads = client.ads(3, where="country=de")
"""

from typing import TYPE_CHECKING

from nearveil.ads.page import Page
from nearveil.ads.profile import Interest, Profile, Removal
from nearveil.core.lazy import lazy_names

if TYPE_CHECKING:
    from nearveil.ads.choose import Ad
    from nearveil.advertising.ad_client import AdClient
    from nearveil.advertising.history import read_history
    from nearveil.advertising.pages import make_page
    from nearveil.advertising.profile_file import erase_profile, open_profile

__all__ = [
    "Ad",
    "AdClient",
    "Interest",
    "Page",
    "Profile",
    "Removal",
    "erase_profile",
    "make_page",
    "open_profile",
    "read_history",
]

# These load on first use, since the slim client has the libraries for only some of them.
__getattr__, __dir__ = lazy_names(
    globals(),
    {
        "Ad": "nearveil.ads.choose",
        "AdClient": "nearveil.advertising.ad_client",
        "read_history": "nearveil.advertising.history",
        "make_page": "nearveil.advertising.pages",
        "erase_profile": "nearveil.advertising.profile_file",
        "open_profile": "nearveil.advertising.profile_file",
    },
)
