"""Choose a table's columns by their names and by what they hold, and never between two that differ.

A role may get several columns. The later ones serve the records that lack the first, as when a log
has its hosts under `http.hostname` or `tls.sni`, according to the kind of record.
"""

import re
from collections.abc import Callable, Iterable

from nearveil.errors import InputError
from nearveil.tables import name_key
from nearveil.visits.column_names import SYSLOG_TIME, TAKEOUT_TIME, named_columns
from nearveil.visits.columns import flag_for, flagged_columns, require_roles
from nearveil.visits.options import LogOptions
from nearveil.visits.sample import (
    COUNTED_TIME,
    DATE_AND_TIME,
    EMAIL,
    HOST_NAME,
    IP_ADDRESS,
    PRIVATE_ADDRESS,
    URL,
    Sample,
)

_TIME_OF_DAY = r"\d\d?:\d\d(:[\d.]+)? ?([ap]m)?$"
_DAY_FRACTION = r"0([.,]\d+)?$"
_DURATION = r"\d{1,4}([.,]\d+)?( ?m?s)?$"
_MACHINE = (
    r"([\w-]*[-_])?(proxy|prx|squid|fw|firewall|gw|gateway|splunk|syslog|collector|forwarder)"
    r"([-_\d][\w-]*|[-_\d]*(\.|$))"
)
_COLLECTORS_COLUMNS = ("_raw", "_time", "_indextime", "sourcetype", "splunk_server", "@version")
_OWN_COLUMNS = {"user", "time", "host", "path", "title", "category", "utc", "timezone"}
# A column with a word such as these in its name is not taken on the strength of its cells.
_NOT_THE_SITE = (
    r"refer|from|origin(?!al)|prev|parent|redirect|icon|image|thumb|(?<!re)source|src|client|user|"
    r"mail|device|dvc|machine|computer|agent|observer|server|proxy|upstream|forward|answer|"
    r"(?<!url/)file|title|version|^host\.|\.host\.|app|process|package"
)
_NOT_THE_USER = (
    r"^to|recipient|sender|owner|admin|manager|contact|support|dest|dst|target|title|^(is|has|new)|"
    r"(?<!initiating)(?<!initiating[ _.-])process"
)
_NOT_THE_VISIT = r"index|ingest|receiv|export|updat|modif|expir|end|birth|first"
_USER_WORD = r"user[ _-]?(name|id)?$"
_ACCOUNT_WORD = r"account[ _-]?name$"
_LOCAL_ADDRESS = r"(local|internal|private|lan)(ip|addr|address|ipaddress)(v?4)?$"
_DEVICE = r"^(client|source|src)?(device|machine|computer)(name|id)$"
_TIME_WORD = r"time|date|stamp|epoch|(^|\W|_)(ts|at)$"


def choose_roles(source: str, sample: Sample, options: LogOptions) -> dict[str, list[str]]:
    """The columns for each role that has any. One that the user named always wins."""
    return _Chooser(source, sample, options).roles()


def _is_remote(name: str) -> bool:
    return name_key(name.rpartition(".")[2]).startswith("remote")


class _Chooser:
    def __init__(self, source: str, sample: Sample, options: LogOptions) -> None:
        self._source, self._sample = source, sample
        self._flagged = flagged_columns(source, sample.columns, options)
        free = [name for name in sample.columns if name not in self._flagged.values()]
        self._named = named_columns(free)
        known = {name for names in self._named.values() for name in names}
        self._unnamed = [name for name in free if name not in known]

    def roles(self) -> dict[str, list[str]]:
        roles = {role: self._best(role) for role in ("date", "path", "title", "category")}
        roles["time"] = self._time(roles["date"])
        if not roles["time"]:
            roles["time"], roles["date"] = roles["date"], []
        roles |= self._addresses(roles["path"])
        require_roles(self._source, self._sample.columns, [r for r in roles if roles[r]])
        for role in ("zone", "query_type", "transition", "status", "event", "count", "agent"):
            roles[role] = self._best(role)
        roles["client"] = self._client([*roles.get("url", []), *roles.get("host", [])])
        roles["user"] = self._user(roles["client"])
        if roles["client"] and "user" not in self._flagged and not self._filled(roles["user"]):
            roles["user"] += self._device(roles["client"][0])
        return {role: columns for role, columns in roles.items() if columns}

    def _best(self, role: str) -> list[str]:
        if role in self._flagged:
            return [self._flagged[role]]
        return (self._filled(self._named[role]) or self._named[role])[:1]

    def _filled(self, columns: Iterable[str]) -> list[str]:
        return [column for column in columns if self._sample.cells(column)]

    def _unnamed_but(self, words: str) -> list[str]:
        return [name for name in self._unnamed if not re.search(words, name, re.IGNORECASE)]

    def _with_stand_ins(self, first: str, others: Iterable[str]) -> list[str]:
        apart = (c for c in self._filled(others) if c != first and not self._sample.pairs(first, c))
        return [first, *apart]

    def _agreed(self, role: str, columns: list[str], differ: Callable[[str, str], bool]) -> str:
        first, *others = columns
        for other in others:
            if differ(first, other):
                raise InputError(
                    f"{self._source}: either {first[:40]!r} or {other[:40]!r} could be the {role}, "
                    f"and they differ; name one with {flag_for(role)}"
                )
        return first

    def _time(self, date: list[str]) -> list[str]:
        if "time" in self._flagged:
            return [self._flagged["time"]]
        holds, named = self._sample.holds, self._named["time"]
        for name in self._filled(named):
            if holds(name, f"{_TIME_OF_DAY}|{_DAY_FRACTION}", 1) and date:
                return [name]
            if not holds(name, f"{_TIME_OF_DAY}|{_DURATION}", 1):
                return [name]
        if date and ("date" in self._flagged or holds(date[0], f"{DATE_AND_TIME}|{COUNTED_TIME}")):
            return [] if self._filled(named) else named[:1]
        times = [
            name
            for name in self._unnamed_but(_NOT_THE_VISIT)
            if holds(name, DATE_AND_TIME)
            or (re.search(_TIME_WORD, name, re.IGNORECASE) and holds(name, COUNTED_TIME))
        ]
        if own := [name for name in times if name != SYSLOG_TIME]:
            return [self._agreed("time", own, self._hold_other_times)]
        clocks = [name for name in self._unnamed if date and holds(name, r"\d\d?:\d\d:\d\d$")]
        return times or named[:1] or (clocks if len(clocks) == 1 else [])

    def _hold_other_times(self, first: str, second: str) -> bool:
        return any(a != b for a, b in self._sample.pairs(first, second))

    def _client(self, sites: list[str]) -> list[str]:
        if TAKEOUT_TIME in self._sample.columns:  # Its client_id is a device of the one person.
            return []
        named = [
            name
            for name in self._named["client"]
            if name_key(name) != "src" or not self._sample.holds(name, r".*/")
        ]
        found = [
            name
            for name in self._unnamed
            if re.search("client|src|source|orig", name, re.IGNORECASE)
            and self._sample.holds(name, IP_ADDRESS)
        ]
        if any(map(_is_remote, sites)):  # The log was kept on the client, so "remote" is the site.
            named = [*self._keyed(_LOCAL_ADDRESS), *(n for n in named if not _is_remote(n))]
        return (self._filled(named) or named or found)[:1]

    def _keyed(self, pattern: str) -> list[str]:
        return self._filled(c for c in self._sample.columns if re.search(pattern, name_key(c)))

    def _device(self, client: str) -> list[str]:
        """The column that tells apart the devices behind a public address, if there is one."""
        sample, local = self._sample, self._keyed(_LOCAL_ADDRESS)
        if not sample.holds(client, IP_ADDRESS) or sample.holds(client, PRIVATE_ADDRESS):
            return []

        def variety(name: str) -> int:
            return len({*sample.cells(name).values()})

        devices = [name for name in (*self._keyed(_DEVICE), *local) if not self._is_a_machine(name)]
        if _is_remote(client):  # A server's log and a client's give the two ends opposite names.
            varied = [name for name in local if variety(name) > 1]
            self._agreed("user", [client, *varied], sample.name_other_people)
        finest = max([client, *devices], key=lambda name: (variety(name), name == client))
        return [] if finest == client else [finest]

    def _user(self, client: list[str]) -> list[str]:
        if "user" in self._flagged:
            return [self._flagged["user"]]
        sample, named = self._sample, self._named["user"]
        likely = [
            name
            for name in self._filled(self._unnamed_but(_NOT_THE_USER))
            if sample.holds(name, EMAIL, 0.9) or re.search(_USER_WORD, name, re.IGNORECASE)
        ]
        accounts = self._named["account"] or [
            name
            for name in self._unnamed_but(_NOT_THE_USER)
            if re.search(_ACCOUNT_WORD, name, re.IGNORECASE)
        ]
        people = self._filled(named)
        if not people and (likely or accounts):
            people = [name for name in named if sample.distinct(name)] or likely
        if people and not self._only_some_gave_emails(people, accounts):
            first = self._agreed("user", people, sample.name_other_people)
            return self._with_stand_ins(first, people)
        if not (accounts := self._filled(accounts)):
            return (named or self._named["account"])[:1]
        varied = [name for name in accounts if sample.distinct(name) > 1]
        first = self._agreed("user", varied or accounts, sample.name_other_people)
        cells = sample.cells(first)
        if client and (not varied or 2 < len(cells) == len({*cells.values()})):
            self._agreed("user", [first, *client], sample.name_other_people)
        return [first]

    def _only_some_gave_emails(self, people: list[str], accounts: list[str]) -> bool:
        """A site's analytics have an id for every visitor, and an email for the few who log in."""
        sample = self._sample
        if not all(sample.holds(name, EMAIL) for name in people):
            return False
        emails = max(len(sample.cells(name)) for name in people)
        ids = ([*sample.cells(name).values()] for name in accounts)
        return any(len(own) > 2 * emails and 1 < len({*own}) < len(own) for own in ids)

    def _addresses(self, path: list[str]) -> dict[str, list[str]]:
        sample, flagged = self._sample, self._flagged
        sites = [name for name in self._named["host"] if self._names_sites(name)]
        # Beside a host, a query may be the words of a search, a few of which name a site.
        queries = [n for n in self._named["query"] if not sites or sample.holds(n, HOST_NAME)]
        sites += filter(self._names_sites, queries)
        url = self._url(has_sites=bool(sites) or "host" in flagged)
        if "host" in flagged:
            hosts = self._with_stand_ins(flagged["host"], sites)
            if "url" in flagged:
                return {"url": url, "host": hosts}
            return {"host": hosts, "path": path or url}
        if url and sample.has_hosts(url[0]):
            agreeing = [name for name in sites if not sample.name_other_hosts(url[0], name)]
            unseen = [name for name in self._named["host"] if not sample.cells(name)]
            return {"url": url, "host": agreeing or unseen[:1]}
        return self._without_whole_urls(url, sites)

    def _url(self, *, has_sites: bool) -> list[str]:
        if "url" in self._flagged:
            return [self._flagged["url"]]
        sample, urls, links = self._sample, self._named["url"], self._named["link"]
        if whole := [name for name in urls if sample.has_hosts(name)]:
            if "host" not in self._flagged:
                self._agreed("url", whole, sample.name_other_hosts)
            return self._with_stand_ins(whole[0], whole)
        pages = [name for name in links if sample.holds(name, f"{URL}|/", 0.1)]
        vague = [] if has_sites else [name for name in links if name_key(name) != "request"]
        whole = [name for name in pages if sample.has_hosts(name)]
        return (whole or self._filled(urls) or pages or urls or vague)[:1]

    def _without_whole_urls(self, url: list[str], sites: list[str]) -> dict[str, list[str]]:
        sample = self._sample
        if len(sites) > 1:  # A domain that never changes is the company's own.
            steady = [name for name in sites if sample.distinct(name) < 2]
            rivals = [name for name in sites if name not in steady]
            sites = [n for n in sites if n in rivals or not any(sample.pairs(n, r) for r in rivals)]
        unnamed = self._unnamed_but(_NOT_THE_SITE)
        urls = [name for name in unnamed if sample.holds(name, URL)]
        found = [*urls, *(name for name in unnamed if sample.holds_real_hosts(name))]
        if sites:
            is_vague = name_key(sites[0]) in ("host", "hostname")
            first = self._agreed("host", sites + found * is_vague, sample.name_other_hosts)
            hosts = self._with_stand_ins(first, sites)
            agreeing = [name for name in urls if not sample.name_other_hosts(first, name)]
            if len(hosts) == 1 and not agreeing:
                self._refuse_the_logger(first)
            return {"url": url or agreeing[:1], "host": hosts}
        if found and not ("url" in self._flagged and urls):
            first = self._agreed("url" if urls else "host", found, sample.name_other_hosts)
            return {"url": [first]} if urls else {"url": url, "host": [first]}
        hosts = self._filled(self._named["host"]) or self._named["host"]
        if url and sample.holds(url[0], "[^/]") and all(map(self._is_a_machine, hosts)):
            return {"url": url}
        for first in hosts[:1]:
            self._refuse_the_logger(first)
        return {"url": url, "host": hosts[:1]}

    def _names_sites(self, name: str) -> bool:
        return self._sample.holds(name, HOST_NAME, 0.2) and not self._is_a_machine(name)

    def _is_a_machine(self, name: str) -> bool:
        """Splunk and other collectors add a `host` of their own: the machine that logged."""
        outer, dot, last = name.rpartition(".")
        siblings = (outer + dot + mark for mark in _COLLECTORS_COLUMNS)
        is_collected = last == "host" and any(mark in self._sample.columns for mark in siblings)
        if is_collected and len({*self._sample.cells(name).values()}) < 2:
            return True
        return self._sample.holds(name, _MACHINE, 1)

    def _refuse_the_logger(self, name: str) -> None:
        """One host for all is believed of one person, or of a table in nearveil's own columns."""
        sample = self._sample
        cells = list(sample.cells(name).values())
        if len(cells) < 2:
            return
        people = [name for role in ("user", "client") for name in self._best(role)]
        is_crowd = any(len({*sample.cells(column).values()}) > 1 for column in people)
        is_bare = not re.search("[./:]", cells[0])
        is_doubted = is_bare or (is_crowd and not {*sample.columns} <= _OWN_COLUMNS)
        if (self._is_a_machine(name) or is_doubted) and sample.distinct(name) == 1:
            cause = f"every visit would be to {cells[0][:40]!r}"
        elif self._is_a_machine(name) and sample.holds(name, _MACHINE, 1):
            cause = f"visits would be to the likes of {cells[0][:40]!r}"
        else:
            return
        raise InputError(
            f"{self._source}: {cause}, so the column {name[:40]!r} may be the machine that logged; "
            f"name the column of sites, be it this one, with {flag_for('host')}, "
            f"or that of URLs with {flag_for('url')}"
        )
