"""Private ads on a computer: it encodes pages and reads histories for `nearveil.ads`.

client = AdClient("http://127.0.0.1:8400")
client.read("history.csv")
ads = client.ads(3, where="country=de")
"""

from nearveil.ads.choose import Ad
from nearveil.ads.page import Page
from nearveil.ads.profile import Interest, Profile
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
    "erase_profile",
    "make_page",
    "open_profile",
    "read_history",
]
