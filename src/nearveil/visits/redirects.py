"""Links that pass through a search engine, a social site or a mail filter on their way."""

import re
from urllib.parse import unquote

import polars as pl

_WRAPPERS = (
    r"(www\.)?google\.[a-z.]{2,6}/url",
    r"(www\.|m\.)?youtube\.com/redirect",
    r"(l|lm|m|www)\.(facebook|messenger)\.com/l\.php",
    r"l\.(instagram\.com|threads\.(net|com))/",
    r"[\w.-]+\.safelinks\.protection\.(outlook\.com|office365\.us)/[\w/.-]*",
    r"(www\.)?linkedin\.com/(redir/redirect|safety/go)/?",
    r"duckduckgo\.com/l/",
    r"out\.reddit\.com/\w*",
    r"slack-redir\.net/link",
    r"(away\.)?vk\.com/away\.php",
    r"t\.umblr\.com/redirect",
    r"steamcommunity\.com/linkfilter/",
)
_WRAPPED = (
    rf"^(?:https?://)?(?:{'|'.join(_WRAPPERS)})\?(?:[^#]*?&)?(?:q|url|u|uddg|to|z)="
    r"(?P<target>https?(?::|%3[aA])[^&#]+)"
)
_LAYERS = 3
_ARRIVAL_MICROSECONDS = 5_000_000


def targets(urls: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The rows whose URL is a known wrapper, and where each one leads."""
    rows = urls.str.contains("=http", literal=True).arg_true()
    if len(rows):
        rows = rows.filter(urls.gather(rows).str.contains(_WRAPPED))
    return rows, pl.Series(map(_unwrapped, urls.gather(rows)), dtype=pl.String)


def arrivals(visits: pl.DataFrame, wrapped: pl.Series) -> pl.Series:
    """The wrapped rows whose target was logged as well, a moment later.

    `visits` have a `row`, a time `at`, and a `key` for their user and host.
    """
    is_wrapped = pl.col("row").is_in(wrapped.implode())
    ordered = visits.sort("at")
    met = ordered.filter(is_wrapped).join_asof(
        ordered.filter(~is_wrapped),
        on="at",
        by="key",
        strategy="forward",
        tolerance=_ARRIVAL_MICROSECONDS,
        check_sortedness=False,
    )
    return met.filter(pl.col("row_right").is_not_null())["row"]


def _unwrapped(url: str) -> str:
    for _ in range(_LAYERS):
        if found := re.match(_WRAPPED, url):
            url = unquote(found["target"])
    return url
