"""Gives each person one user name, whichever letter case or alias a log uses for them."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from nearveil.core.home import expanded
from nearveil.errors import InputError
from nearveil.tables import read_table

Aliases: TypeAlias = Mapping[str, str] | str | os.PathLike[str] | None
"""A mapping from alias to user, or the path of a table with the columns `alias` and `user`."""

_ANY = "*"
_TOKEN = re.compile(r"(?=.*\d[a-zA-Z])[\w+/=-]+", re.ASCII)


def tidy_name(name: str) -> str:
    """Return a name in Unicode's composed form, with any invalid bytes escaped.

    macOS stores the accents of a file's name separately, and Linux allows names that are not UTF-8.
    """
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode().strip())


def person_key(name: str) -> str:
    """Return a key that is equal for two spellings of one user's name.

    The key is the name in lower case, since case folding would also join Weiß to Weiss. A generated
    id such as aB3x keeps its case, because aB3x and Ab3x are different people.
    """
    lower = name.lower()
    if name == lower:
        return name
    is_token = name not in (name.upper(), name.capitalize()) and _TOKEN.fullmatch(name)
    return name if is_token else lower


def unknown_user(name: str, users: Sequence[str]) -> InputError:
    some = ", ".join(repr(user[:40]) for user in users[:5])
    return InputError(f"the log has no user {name!r}; its users include {some}")


def alias_pairs(aliases: Aliases) -> list[tuple[str, str]]:
    if aliases is None or isinstance(aliases, Mapping):
        return list((aliases or {}).items())
    if not isinstance(aliases, str | os.PathLike):
        raise InputError("aliases= takes a dict from other names to users, or the path of a table")
    table = read_table(expanded(aliases), ("alias", "user"))
    return table.frame.select(table.require("alias"), table.require("user")).rows()


class People:
    """Gives each person one spelling: that of an alias or of --user, or else the first seen."""

    def __init__(self, aliases: Iterable[tuple[str, str]] = (), chosen: str | None = None) -> None:
        self._users: dict[str, str] = {}
        for alias, user in aliases:
            self._add_alias(alias, user)
        self._patterns = [
            (*alias.split(_ANY), user) for alias, user in self._users.items() if _ANY in alias
        ]
        self._spellings = {person_key(user): user for user in self._users.values()}
        self._met: dict[str, str] = {}
        self.respelled: dict[str, str] = {}
        """Maps each name seen in a second letter case to the spelling that is used."""
        self.chosen = chosen and self._meet(tidy_name(chosen))
        """The only user to keep, or None to keep all."""

    def keep_first(self, names: int) -> None:
        """Forget all but this many of the first names seen. Aliases are kept."""
        for held in self._met, self._spellings, self.respelled:
            while len(held) > names + len(self._users):
                held.popitem()

    def is_chosen(self, name: str) -> bool:
        return self.chosen is None or person_key(self._unaliased(name)) == person_key(self.chosen)

    def renames(self, names: Iterable[str]) -> dict[str, str]:
        """Map each of these names that needs to change to its user's spelling."""
        names = set(names)
        # In reverse order, lower case comes first and so becomes the user's spelling.
        for name in sorted(names.difference(self._met), reverse=True):
            self._meet(name)
        return {name: user for name in names if (user := self._met[name]) != name}

    def _meet(self, name: str) -> str:
        own = self._unaliased(name) if self._users else name
        self._met[name] = user = self._spellings.setdefault(person_key(own), own)
        if user != own:
            self.respelled[own] = user
        return user

    def _unaliased(self, name: str) -> str:
        """Apply the first matching pattern, if any, and then follow plain aliases to the end."""
        key = person_key(name)
        if key not in self._users:
            for start, end, user in self._patterns:
                if key.startswith(start) and key.endswith(end) and len(key) > len(start + end):
                    name = user.replace(_ANY, name[len(start) : len(name) - len(end)])
                    break
        while (user := self._users.get(person_key(name), name)) != name and _ANY not in name:
            name = user
        return name

    def _add_alias(self, alias: object, user: object) -> None:
        pair = f"the alias {alias!r:.60} for {user!r:.60}"
        if not (
            isinstance(alias, str) and isinstance(user, str) and alias.strip() and user.strip()
        ):
            raise InputError(f"{pair} is not two names; give both, as text")
        key, user = person_key(tidy_name(alias)), tidy_name(user)
        if not user.count(_ANY) <= key.count(_ANY) <= 1:
            raise InputError(f"{pair} has a stray *; write it as in *@corp.example=*")
        if person_key(self._users.setdefault(key, user)) != person_key(user):
            raise InputError(f"{pair} is also given for {self._users[key]!r}; keep one")
        step = person_key(user)
        while step != key and (onward := person_key(self._users.get(step, step))) != step:
            step = onward
        if step == key != person_key(user):
            raise InputError(f"{pair} leads back to itself; point each alias straight at its user")
