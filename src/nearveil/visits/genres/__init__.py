"""Gives each visit a genre, such as news or travel, without using the network."""

from nearveil.core.genre_kinds import NO_INTEREST, SENSITIVE
from nearveil.visits.genres.genre_set import Genres
from nearveil.visits.genres.hosts import site_of
from nearveil.visits.genres.names import DEFAULT_GENRES, OTHER

__all__ = ["DEFAULT_GENRES", "NO_INTEREST", "OTHER", "SENSITIVE", "Genres", "site_of"]
