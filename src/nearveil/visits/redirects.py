"""Finds the targets of links that a search engine, a social site or a mail filter has wrapped."""

import re
from base64 import urlsafe_b64decode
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
    r"linkprotect\.cudasvc\.com/url",
    r"urldefense\.proofpoint\.com/v1/url",
)
_WRAPPED = (
    rf"^(?:https?://)?(?:{'|'.join(_WRAPPERS)})\?(?:[^#]*?&)?(?:q|url|u|uddg|to|z|a)="
    r"(?P<target>https?(?::|%3[aA])[^&#]+)"
)
_DEFENSE = r"^(?:https?://)?urldefense(?:\.proofpoint)?\.(?:com|us)/"
_DEFENDED_2 = _DEFENSE + r"v2/url\?(?:[^#]*?&)?u=(https?-3A[^&#]+)"
_DEFENDED_3 = _DEFENSE + r"v3/__(https?:)//?(.+?)(?:__(?:;([A-Za-z0-9_-]*).*)?)?$"
_RUN_LENGTHS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
_LAYERS = 3
_ARRIVAL_MICROSECONDS = 5_000_000


def unwrapped(records: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Replace each wrapped link with its target. Also returns the rows that were changed."""
    if "url" not in records:
        return records, pl.Series(dtype=pl.UInt32)
    urls = records["url"]
    rows = urls.str.contains_any(["=http", "_http"]).arg_true()
    if len(rows):
        is_wrapped = urls.gather(rows).str.contains(f"{_WRAPPED}|{_DEFENDED_2}|{_DEFENDED_3}")
        rows = rows.filter(is_wrapped)
    if len(rows):
        records = records.with_columns(urls.scatter(rows, [*map(_target, urls.gather(rows))]))
        if "path" in records:
            records = records.with_columns(records["path"].scatter(rows, None))
    return records, rows


def arrivals(visits: pl.DataFrame, wrapped: pl.Series) -> pl.Series:
    """Return the wrapped rows whose target was also logged, a moment later.

    `visits` has the columns `row`, `at` (the time) and `key` (a hash of the user and host).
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


def _target(url: str) -> str:
    for _ in range(_LAYERS):
        if found := re.match(_WRAPPED, url):
            url = unquote(found["target"])
        elif found := re.match(_DEFENDED_2, url):
            url = unquote(found[1].replace("-", "%").replace("_", "/"))
        elif found := re.match(_DEFENDED_3, url):
            url = f"{found[1]}//{_unstarred(found[2], found[3] or '')}"
    return url


def _unstarred(address: str, packed: str) -> str:
    """Restore the punctuation, such as #, that Proofpoint moves to the end of a URL in base64.

    Proofpoint leaves `*` in place of one character, `**A` for two, `**B` for three and so on.
    """
    whole = packed[:-1] if len(packed) % 4 == 1 else packed
    marks = iter(urlsafe_b64decode(whole + "==").decode(errors="replace"))

    def restored(star: re.Match[str]) -> str:
        count = _RUN_LENGTHS.index(star[1]) + 2 if star[1] else 1
        return "".join(next(marks, "#") for _ in range(count))  # A lost mark may have been a #.

    return re.sub(r"\*(?:\*([A-Za-z0-9_-]))?", restored, address)
