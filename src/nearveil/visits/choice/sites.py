"""Chooses the columns of a table that hold the URL and the host of the visited site."""

import re

from nearveil.errors import InputError
from nearveil.tables import name_key
from nearveil.visits.choice.candidates import Candidates
from nearveil.visits.columns import flag_for
from nearveil.visits.export import HEADER
from nearveil.visits.sample import HOST_NAME, URL

_NOT_THE_SITE = (
    r"refer|from|origin(?!al)|prev|parent|redirect|icon|image|thumb|(?<!re)source|src|client|user|"
    r"mail|device|dvc|machine|computer|agent|observer|server|proxy|upstream|forward|answer|"
    r"(?<!url/)file|title|version|^host\.|\.host\.|app|process|package"
)
"""Words in the names of columns whose URLs or hosts are not the visited site's, as in `referer`."""


def site_columns(table: Candidates) -> dict[str, list[str]]:
    """Return the columns for `url` and `host`, and for `path` if the URLs only give the path."""
    sample, hosts = table.sample, _named_hosts(table)
    url = _named_url(table, has_hosts=bool(hosts) or "host" in table.flagged)
    if "host" in table.flagged:
        hosts = table.with_fallbacks(table.flagged["host"], hosts)
        if "url" in table.flagged:
            return {"url": url, "host": hosts}
        return {"host": hosts, "path": table.best("path") or url}
    if url and sample.has_hosts(url[0]):
        # The URLs decide. A host column only serves the records whose URL has no host.
        agreeing = [name for name in hosts if not sample.differ_in_hosts(url[0], name)]
        empty = [name for name in table.named["host"] if not sample.cells(name)]
        return {"url": url, "host": agreeing or empty[:1]}
    if hosts:
        return _by_named_hosts(table, url, hosts)
    return _by_cells(table, url) or _last_resort(table, url)


def _named_hosts(table: Candidates) -> list[str]:
    """Find the columns that are named like a host or a DNS query, and do hold sites' names."""

    def holds_sites(name: str) -> bool:
        return table.sample.holds(name, HOST_NAME, share=0.2) and not table.is_logger(name)

    hosts = [name for name in table.named["host"] if holds_sites(name)]
    # Beside a host, a "query" may be the words of a search, a few of which name a site.
    queries = [n for n in table.named["query"] if not hosts or table.sample.holds(n, HOST_NAME)]
    return [*hosts, *filter(holds_sites, queries)]


def _named_url(table: Candidates, *, has_hosts: bool) -> list[str]:
    """Choose among the columns that are named like a URL. Whole URLs come before bare paths."""
    if "url" in table.flagged:
        return [table.flagged["url"]]
    sample, urls, links = table.sample, table.named["url"], table.named["link"]
    if whole := [name for name in urls if sample.has_hosts(name)]:
        if "host" not in table.flagged:
            table.unanimous("url", whole, sample.differ_in_hosts)
        return table.with_fallbacks(whole[0], whole)
    pages = [name for name in links if sample.holds(name, f"{URL}|/", share=0.1)]
    whole = [name for name in pages if sample.has_hosts(name)]
    doubtful = [] if has_hosts else [name for name in links if name_key(name) != "request"]
    return (whole or table.filled(urls) or pages or urls or doubtful)[:1]


def _unknown_sites(table: Candidates) -> tuple[list[str], list[str]]:
    """Find the columns of unknown names that hold URLs, and those that hold hosts."""
    unknown = table.unknown_except(_NOT_THE_SITE)
    urls = [name for name in unknown if table.sample.holds(name, URL)]
    return urls, [name for name in unknown if table.sample.holds_real_hosts(name)]


def _by_named_hosts(table: Candidates, url: list[str], hosts: list[str]) -> dict[str, list[str]]:
    sample = table.sample
    if len(hosts) > 1:  # A domain that never changes, beside one that does, is the company's own.
        varied = [name for name in hosts if sample.distinct(name) > 1]
        hosts = [n for n in hosts if n in varied or not any(sample.pairs(n, v) for v in varied)]
    other_urls, other_hosts = _unknown_sites(table)
    # A plain "host" is often the machine that logged, so no other column may contradict it.
    rivals = other_urls + other_hosts if name_key(hosts[0]) in ("host", "hostname") else []
    first = table.unanimous("host", hosts + rivals, sample.differ_in_hosts)
    hosts = table.with_fallbacks(first, hosts)
    agreeing = [name for name in other_urls if not sample.differ_in_hosts(first, name)]
    if len(hosts) == 1 and not agreeing:
        _refuse_logger(table, first)
    return {"url": url or agreeing[:1], "host": hosts}


def _by_cells(table: Candidates, url: list[str]) -> dict[str, list[str]]:
    urls, hosts = _unknown_sites(table)
    if not (urls or hosts) or (urls and "url" in table.flagged):
        return {}
    first = table.unanimous("url" if urls else "host", urls + hosts, table.sample.differ_in_hosts)
    return {"url": [first]} if urls else {"url": url, "host": [first]}


def _last_resort(table: Candidates, url: list[str]) -> dict[str, list[str]]:
    """Go by names alone, for a sample in which no cell looks like a site."""
    hosts = table.filled(table.named["host"]) or table.named["host"]
    if url and table.sample.holds(url[0], "[^/]") and all(map(table.is_logger, hosts)):
        return {"url": url}
    if hosts:
        _refuse_logger(table, hosts[0])
    return {"url": url, "host": hosts[:1]}


def _refuse_logger(table: Candidates, column: str) -> None:
    """Raise InputError if a host column may name the machine that wrote the log.

    A host that never changes is suspect if it has no dot, or if several people all visit it.
    The second test is skipped for a table that has only nearveil's own columns.
    """
    sample = table.sample
    cells = list(sample.cells(column).values())
    if len(cells) < 2:
        return
    people = [*table.best("user"), *table.best("client")]
    is_shared = any(sample.variety(name) > 1 for name in people)
    is_suspect = (
        table.is_logger(column)
        or not re.search("[./:]", cells[0])
        or (is_shared and not {*sample.columns} <= {*HEADER})
    )
    if is_suspect and sample.distinct(column) == 1:
        cause = f"every visit would be to {cells[0][:40]!r}"
    elif table.has_logger_names(column):
        cause = f"the visits would be to hosts such as {cells[0][:40]!r}"
    else:
        return
    raise InputError(
        f"{table.source}: {cause}, so the column {column[:40]!r} may name the machine that wrote "
        f"the log; name the column of sites (it may be this one) with {flag_for('host')}, "
        f"or the column of URLs with {flag_for('url')}"
    )
