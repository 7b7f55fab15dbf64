"""Matching names whatever their letter case. A format 1 gallery may hold both ann and Ann."""

from collections import defaultdict

import numpy as np

from nearveil.identity.gallery.schema import History
from nearveil.identity.gallery.store import Store
from nearveil.visits.people import person_key


class Spellings:
    """The stored spellings of each name: enrolled ones first, then by length of history."""

    def __init__(self, store: Store) -> None:
        sizes, enrolled = store.sizes("histories"), store.sizes("templates")
        self._held: dict[str, list[str]] = defaultdict(list)
        for name in sorted(sizes, key=lambda name: (name not in enrolled, -sizes[name])):
            self._held[person_key(name)].append(name)

    def of(self, name: str) -> list[str]:
        return self._held.get(person_key(name), [])

    def renames(self, names: list[str]) -> dict[str, str]:
        """Map each name that needs it to the gallery's spelling, or a new person's first one."""
        firsts: dict[str, str] = {}
        spelled = (firsts.setdefault(person_key(n), (self.of(n) or [n])[0]) for n in names)
        return {name: kept for name, kept in zip(names, spelled, strict=True) if kept != name}

    def join(self, store: Store) -> list[str]:
        """Join each person's histories into one, and return a note for each that was joined."""
        notes = []
        for kept, *others in self._held.values():
            if not others:
                continue
            parts = [store.require("histories", name, History) for name in (kept, *others)]
            visits = np.concatenate([part.visits for part in parts])
            visits = visits[np.argsort(visits["second"], kind="stable")]
            store.put("histories", kept, History(visits.tobytes(), parts[0].enrolled))
            for name in others:
                store.delete("histories", name)
                store.delete("templates", name)
                notes.append(f"{name!r} is {kept!r}, so their histories were joined")
        return notes
