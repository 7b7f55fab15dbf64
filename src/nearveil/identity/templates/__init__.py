"""Templates that tell one person's browsing from other people's."""

from nearveil.identity.templates.contrast import Templates

__all__ = ["Templates"]
