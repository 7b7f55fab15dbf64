"""Decides which columns of a table hold the time, the site, the user and the other roles.

A column that the user named always wins. Otherwise the choice goes by the columns' names, and then
by their first cells. If two columns could fill a role and they disagree, an error asks the user.

A role may get several columns, and each record then uses the first one that it has. For example,
Suricata logs a host under `http.hostname` or under `tls.sni`, depending on the kind of record.
"""

from nearveil.visits.choice.candidates import Candidates
from nearveil.visits.choice.sites import site_columns
from nearveil.visits.choice.times import time_columns
from nearveil.visits.choice.users import user_columns
from nearveil.visits.columns import require_roles
from nearveil.visits.options import LogOptions
from nearveil.visits.sample import Sample

_DETAILS = ("zone", "query_type", "transition", "status", "event", "count", "agent")


def choose_roles(source: str, sample: Sample, options: LogOptions) -> dict[str, list[str]]:
    """Return the columns for each role. A role that no column fills is left out."""
    table = Candidates(source, sample, options)
    roles = {role: table.best(role) for role in ("path", "title", "category")}
    roles |= time_columns(table) | site_columns(table)
    require_roles(source, sample.columns, [role for role in roles if roles[role]])
    roles |= {role: table.best(role) for role in _DETAILS}
    roles |= user_columns(table, sites=[*roles.get("url", []), *roles.get("host", [])])
    return {role: columns for role, columns in roles.items() if columns}
