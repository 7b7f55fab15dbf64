"""Finds columns by the user's flags and by fixed names, and refuses a table that lacks one."""

from collections.abc import Collection, Sequence

import polars as pl

from nearveil.errors import InputError
from nearveil.tables import Table
from nearveil.tables.packed import ForeignFileError
from nearveil.visits.column_names import TABLE_NAMES, Names
from nearveil.visits.options import LogOptions

_FLAGGED = ("user", "time", "date", "url", "host", "title", "category")


def expected_names(options: LogOptions) -> list[str]:
    """Return the column names by which a table's header line can be recognised."""
    return [*_flags(options).values(), *(name for names in TABLE_NAMES.values() for name in names)]


def choose_columns(
    source: str, columns: Sequence[str], options: LogOptions, names: Names
) -> dict[str, str]:
    """Return the column for each role in a format with fixed names. A flag overrides a name."""
    table = _heading(source, columns)
    found = {role: column for role in names if (column := table.find(names[role]))}
    flagged = flagged_columns(source, columns, options)
    if flagged.keys() & {"url", "host"} == {"host"}:
        found["path"] = found.get("path") or found.get("url", "")
        found.pop("url", None)
    roles = {role: c for role, c in found.items() if c and c not in flagged.values()} | flagged
    if "time" not in roles and "date" in roles:
        roles["time"] = roles.pop("date")
    require_roles(source, columns, roles)
    return roles


def flagged_columns(source: str, columns: Sequence[str], options: LogOptions) -> dict[str, str]:
    """Return the column that the user named for each role, as the table spells it."""
    flags = _flags(options)
    try:
        return {role: _heading(source, columns).require(name) for role, name in flags.items()}
    except InputError as error:
        raise ForeignFileError(str(error)) from None


def require_roles(source: str, columns: Sequence[str], roles: Collection[str]) -> None:
    """Raise ForeignFileError unless the roles include a time and a URL, host or path."""
    missing = {
        f"times ({flag_for('time')})": "time" not in roles,
        f"URLs or hosts ({flag_for('url')}, {flag_for('host')})": (
            not {*roles} & {"url", "host", "path"}
        ),
    }
    if len(columns) < 2 and any(missing.values()):  # Its first line may be a secret.
        raise unknown_format(source)
    if any(missing.values()):
        wanted = " or of ".join(what for what, absent in missing.items() if absent)
        verdict = "is not a history or log that nearveil recognises, and " if not roles else ""
        raise ForeignFileError(
            f"{source} {verdict}has no column of {wanted}; "
            f"name one of {_heading(source, columns).listing()}"
        )


def unknown_format(source: str) -> ForeignFileError:
    return ForeignFileError(
        f"{source} is not a history or log that nearveil recognises; give a browser's history, "
        "a proxy's or server's log, or a table of times and URLs"
    )


def flag_for(role: str) -> str:
    """Return the flag and the Python keyword that name a role's column, for use in a message."""
    return f"--{role}-column or {role}_column="


def _heading(source: str, columns: Sequence[str]) -> Table:
    return Table(pl.DataFrame(schema=dict.fromkeys(columns, pl.String)), source)


def _flags(options: LogOptions) -> dict[str, str]:
    return {role: name for role in _FLAGGED if (name := getattr(options, f"{role}_column"))}
