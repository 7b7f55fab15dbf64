"""Chooses the columns of a table that hold the user and the client's address."""

import re

from nearveil.tables import name_key
from nearveil.visits.choice.candidates import Candidates
from nearveil.visits.column_names import TAKEOUT_TIME
from nearveil.visits.sample import EMAIL, IP_ADDRESS, PRIVATE_ADDRESS, Sample

_NOT_THE_USER = (
    r"^to|recipient|sender|owner|admin|manager|contact|support|dest|dst|target|title|^(is|has|new)|"
    r"(?<!initiating)(?<!initiating[ _.-])process"
)
"""Words in the names of columns that are about somebody else, such as `recipient_email`."""
_USER_WORD = r"user[ _-]?(name|id)?$"
_ACCOUNT_WORD = r"account[ _-]?name$"
_CLIENT_WORD = r"client|src|source|orig"
_LOCAL_ADDRESS = r"(local|internal|private|lan)(ip|addr|address|ipaddress)(v?4)?$"
_DEVICE = r"^(client|source|src)?(device|machine|computer)(name|id)$"


def user_columns(table: Candidates, sites: list[str]) -> dict[str, list[str]]:
    """Return the columns for `client` and `user`. `sites` are the chosen URL and host columns."""
    client = _client(table, sites)
    if "user" in table.flagged:
        return {"client": client, "user": [table.flagged["user"]]}
    user = _user(table, client)
    if client and not table.filled(user):
        user += _device(table, client[0])
    return {"client": client, "user": user}


def _client(table: Candidates, sites: list[str]) -> list[str]:
    sample = table.sample
    if TAKEOUT_TIME in sample.columns:  # Takeout's client_id is one of a single person's devices.
        return []
    # A column called "src" may hold the paths of files.
    named = [n for n in table.named["client"] if name_key(n) != "src" or not sample.holds(n, ".*/")]
    if any(map(_is_remote, sites)):  # The log was kept on the client, so "remote" is the site.
        named = [*_matching(table, _LOCAL_ADDRESS), *(n for n in named if not _is_remote(n))]
    by_cells = [
        name
        for name in table.unknown
        if re.search(_CLIENT_WORD, name, re.IGNORECASE) and sample.holds(name, IP_ADDRESS)
    ]
    return (table.filled(named) or named or by_cells)[:1]


def _user(table: Candidates, client: list[str]) -> list[str]:
    """Prefer a column that names a person, and then one that names an account."""
    sample, named = table.sample, table.named["user"]
    unknown = table.unknown_except(_NOT_THE_USER)
    likely = [
        name
        for name in table.filled(unknown)
        if sample.holds(name, EMAIL, share=0.9) or re.search(_USER_WORD, name, re.IGNORECASE)
    ]
    accounts = table.named["account"] or [
        name for name in unknown if re.search(_ACCOUNT_WORD, name, re.IGNORECASE)
    ]
    people = table.filled(named)
    if not people and (likely or accounts):
        # A well-named column that is empty in the sample still wins if it has values further down.
        people = [name for name in named if sample.distinct(name)] or likely
    if people and not _only_some_have_emails(sample, people, accounts):
        first = table.unanimous("user", people, sample.differ_in_people)
        return table.with_fallbacks(first, people)
    if accounts := table.filled(accounts):
        return [_account(table, accounts, client)]
    return (named or table.named["account"])[:1]


def _only_some_have_emails(sample: Sample, people: list[str], accounts: list[str]) -> bool:
    """Recognise a site's analytics, where every visitor has an id and few have an email."""
    if not all(sample.holds(name, EMAIL) for name in people):
        return False
    emails = max(len(sample.cells(name)) for name in people)
    sizes = ((len(sample.cells(name)), sample.variety(name)) for name in accounts)
    return any(cells > 2 * emails and 1 < variety < cells for cells, variety in sizes)


def _account(table: Candidates, accounts: list[str], client: list[str]) -> str:
    """Choose among columns such as `account_id` and `uid`, which need not identify a person.

    One that never changes may be a whole company, and one that never repeats may be a connection.
    Such a column is accepted only if it groups the rows as the client's address does.
    """
    sample = table.sample
    varied = [name for name in accounts if sample.distinct(name) > 1]
    first = table.unanimous("user", varied or accounts, sample.differ_in_people)
    never_repeats = 2 < len(sample.cells(first)) == sample.variety(first)
    if not varied or never_repeats:
        table.unanimous("user", [first, *client], sample.differ_in_people)
    return first


def _device(table: Candidates, client: str) -> list[str]:
    """Find the column that tells apart the devices behind one public address, if there is one."""
    sample, local = table.sample, _matching(table, _LOCAL_ADDRESS)
    if not sample.holds(client, IP_ADDRESS) or sample.holds(client, PRIVATE_ADDRESS):
        return []
    if _is_remote(client):  # A server's log and a client's give the two ends opposite names.
        varied = [name for name in local if sample.variety(name) > 1]
        table.unanimous("user", [client, *varied], sample.differ_in_people)
    devices = [name for name in (*_matching(table, _DEVICE), *local) if not table.is_logger(name)]
    finest = max([client, *devices], key=sample.variety)
    return [] if finest == client else [finest]


def _matching(table: Candidates, pattern: str) -> list[str]:
    return table.filled(c for c in table.sample.columns if re.search(pattern, name_key(c)))


def _is_remote(name: str) -> bool:
    return name_key(name.rpartition(".")[2]).startswith("remote")
