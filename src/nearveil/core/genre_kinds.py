"""The genres of page that do not become interests by default. The browser imports this too."""

NO_INTEREST = ("search", "mail", "login", "infrastructure")
"""Genres that everybody visits, whatever they care about."""

SENSITIVE = ("health", "sexuality", "religion", "politics", "debt")
"""Genres that count as interests only for a person who allows them."""
