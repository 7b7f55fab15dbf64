"""Finds the genres that follow from a host's name: well-known sites and naming conventions."""

from nearveil.core.genre_kinds import SENSITIVE
from nearveil.visits.genres.hosts import HostParts
from nearveil.visits.genres.names import OTHER, SITES_FILE, listed

LOGIN_PATH = (
    r"(?i)^/(?:(?:ap|accounts?|auth|users?)/)?"
    r"(?:wp-)?(?:log[-_]?(?:in|on|out)|sign[-_]?(?:in|up|out)|oauth2?|sso|saml2?)(?:[/.?#]|$)"
)


class KnownSites:
    """Looks hosts up in sites.toml, a model-labelled list of sites."""

    def __init__(self) -> None:
        self._sites = {
            entry if "." in entry else f"{entry}.com": genre
            for entry, genre in listed(SITES_FILE, "sites").items()
        }
        self._subdomains = listed(SITES_FILE, "subdomains")
        self._sections = listed(SITES_FILE, "sections")
        self._suffixes = listed(SITES_FILE, "suffixes")
        self._platforms = listed(SITES_FILE, "platforms")

    @property
    def domains(self) -> list[str]:
        return list(self._sites)

    def genre(self, host: HostParts) -> str | None:
        """Return the genre, or None. The most specific part wins, so mail.example.edu is mail."""
        genre, unlisted = self._longest_entry(host)
        genre = genre or self._suffix_genre(host.suffix)
        if genre in SENSITIVE:  # Even the login page of such a site gives its topic away.
            return genre
        for label in unlisted:
            word = label.partition("-")[0].rstrip("0123456789")
            if word in self._subdomains:
                return self._subdomains[word]
            if word in self._sections and genre in (None, "search", "news"):
                return self._sections[word]
        return genre

    def tenant(self, host: HostParts) -> HostParts:
        """Treat a blog on a platform as its own site, so recipes.tumblr.com is named "recipes"."""
        own, site = [label for label in host.subdomains if label != "www"], ".".join(host[1:])
        return HostParts((), own[0], site) if len(own) == 1 and self._platform(site) else host

    def last_resort(self, host: HostParts) -> str:
        """Return the genre of the host's platform, for a blog whose own name says nothing."""
        return self._platform(host.suffix) or OTHER

    def lists(self, host: HostParts) -> bool:
        """Return whether the host, or a domain above it, is on the list."""
        return self._longest_entry(self.tenant(host))[0] is not None

    def _longest_entry(self, host: HostParts) -> tuple[str | None, tuple[str, ...]]:
        """Return the genre of the longest entry that matches, and the unmatched subdomains."""
        national = host.suffix == "com" or _is_national(host.suffix)
        for start in range(len(host.subdomains) + 1):
            stem = ".".join((*host.subdomains[start:], host.name))
            genre = self._sites.get(f"{stem}.{host.suffix}")
            if genre or (national and (genre := self._sites.get(f"{stem}.*"))):
                return genre, host.subdomains[:start]
        # A private suffix such as cloudfront.net can speak for all of its customers.
        return self._sites.get(f"*.{host.suffix}"), host.subdomains

    def _platform(self, domain: str) -> str | None:
        return self._platforms.get(domain) or self._platforms.get(f"{domain.partition('.')[0]}.*")

    def _suffix_genre(self, suffix: str) -> str | None:
        first, _, rest = suffix.partition(".")
        return self._suffixes.get(f"{first}.*" if len(rest) == 2 else suffix)


def _is_national(suffix: str) -> bool:
    """Return whether a suffix is a country's, such as co.uk, and not one like github.io."""
    *second_level, country = suffix.split(".")
    return len(country) == 2 and second_level in ([], ["co"], ["com"])
