"""Turn a person's browsing history into pages, and add them to their profile."""

import heapq
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import fields
from typing import NamedTuple

import polars as pl

from nearveil.ads import stored
from nearveil.ads.profile import DAY, Profile, page_key, priority
from nearveil.advertising import page_words
from nearveil.advertising.judging.genres import UNJUDGED, Signs, page_genres
from nearveil.advertising.pages import encoded_pages
from nearveil.advertising.profile_encoder import check_encoder
from nearveil.core.work import Progress, silent
from nearveil.errors import InputError
from nearveil.tables.times import DateOrder
from nearveil.text import Encoder, EncoderLike, load_encoder
from nearveil.visits import LogOptions, Visits, read_visits
from nearveil.visits.genres import NO_INTEREST, OTHER, SENSITIVE, Genres
from nearveil.visits.people import Aliases, person_key

COLUMNS = ("user", "time", "host", "path", "title")

_CANDIDATES = 8 * stored.PAGES
"""The most pages that are judged. The rest have too low a priority to enter the profile."""
_ENCODED_AT_ONCE = stored.PAGES // 2
_PAGES_A_PATTERN = 3
"""The fewest pages that must share a genre or a title ending for it to be their site's own."""
_NOT_A_PAGE = r"(?i)\.(?:js|css|json|xml|map|ico|gif|png|jpe?g|webp|avif|svg|woff2?|ttf|mp[34]|ts)$"
_UNREAD_COUNT = r"^\(\d+\+?\)\s*"
_ADDRESS = r"^(?i:https?://)\S*$|^[\w-]+(?:\.[\w-]+)+/\S*$"


class _Visit(NamedTuple):
    """The latest visit to one page."""

    host: str
    path: str | None
    label: str
    time: float
    by_site: str
    """The genre of its site."""


def read_history(
    profile: Profile,
    history: object = (),
    *,
    encoder: EncoderLike = None,
    allow: Collection[str] = (),
    timezone: str | None = None,
    progress: Progress = silent,
    user: str | None = None,
    user_column: str | None = None,
    time_column: str | None = None,
    date_column: str | None = None,
    url_column: str | None = None,
    host_column: str | None = None,
    title_column: str | None = None,
    category_column: str | None = None,
    date_order: DateOrder | None = None,
    include_synced: bool = False,
    my_browsers: bool = False,
    aliases: Aliases = None,
    encoding: str | None = None,
    column_names: Sequence[str] = (),
    sheet: str | None = None,
    year: int | None = None,
) -> int:
    """Add one person's pages to a profile. Reading the same history again changes nothing.

    It returns the number of pages that were left out because their language cannot be judged.
    The keywords from `timezone` on are those of `read_visits`.

    Args:
        profile: The profile to add to.
        history: Anything that `read_visits` accepts, such as a path or a frame, or its result.
        encoder: The text model that built the index, if not the default.
        allow: Sensitive genres that may become interests.
        user: The person to pick from a log of several.
    """
    arguments = dict(locals())
    allowed = {allow} if isinstance(allow, str) else set(allow)
    if unknown := allowed.difference(SENSITIVE):
        raise InputError(
            f"{min(unknown)!r} is not a sensitive genre; choose from {list(SENSITIVE)}"
        )
    model = load_encoder(encoder).suited_to(profile.encoder)
    check_encoder(profile, model)
    if not isinstance(history, Visits):
        options = {field.name: arguments[field.name] for field in fields(LogOptions)}
        history = read_visits(
            history, columns=COLUMNS, timezone=timezone, progress=progress, **options
        )
        user = None  # The reader has kept only them.
    table = _of_one_user(history.table, user)
    if table.is_empty():
        return 0
    visits = _candidates(table, {*NO_INTEREST, *SENSITIVE} - allowed)
    genres = _genres(visits, model, allowed)
    left_out = {*NO_INTEREST, *SENSITIVE, UNJUDGED} - allowed
    wanted = [
        (text, genre, visit.label, visit.time)
        for visit, text, genre in zip(visits, _texts(visits), genres, strict=True)
        if genre not in left_out
    ]
    counted = 0
    for start in range(0, len(wanted), _ENCODED_AT_ONCE):
        was_full = counted >= stored.PAGES
        texts, kinds, labels, times = zip(*wanted[start : start + _ENCODED_AT_ONCE], strict=True)
        pages = encoded_pages(texts, kinds, labels, times, model)
        counted += sum(profile.read(page, allow=allowed) for page in pages)
        if was_full:  # This batch has set the profile's cutoff, and all later pages are below it.
            break
    return genres.count(UNJUDGED)


def _of_one_user(table: pl.DataFrame, user: str | None) -> pl.DataFrame:
    if missing := set(COLUMNS).difference(table.columns):
        raise InputError(f"the visits have no column {min(missing)!r}; read them with {COLUMNS}")
    users = table["user"].unique().sort()
    some = ", ".join(f"{name!r:.40}" for name in users.head(5)) + ", ..." * (len(users) > 5)
    if user is None and len(users) > 1:
        raise InputError(
            f"the history has {len(users):,} users ({some}), and a profile is one person's; "
            "choose one with --user NAME or user=; to join files that name no user, give a new name"
        )
    if user is None or table.is_empty():
        return table
    if not (own := [name for name in users if person_key(name) == person_key(user.strip())]):
        raise InputError(f"the history has no user {user!r}; choose from {some}")
    return table.filter(pl.col("user").is_in(own))


def _candidates(table: pl.DataFrame, left_out: set[str]) -> list[_Visit]:
    """Return the distinct pages that could enter the profile, highest priority first."""
    title, seconds = pl.col("title"), pl.col("time").dt.epoch("s")
    # One visit with a wrong date in the future would make all the others look ancient.
    now = time.time()
    latest = seconds.filter(seconds <= now + DAY).max().fill_null(int(now))
    visits = (
        table.with_columns(
            title=title.str.strip_chars().str.replace(_UNREAD_COUNT, "").str.replace(_ADDRESS, ""),
            time=seconds.clip(0, latest),
        )
        .with_columns(title.replace("", None))
        .filter(title.is_not_null() | ~pl.col("path").str.contains(_NOT_A_PAGE).fill_null(False))
        .group_by("host", "path", "title")
        .agg(pl.col("time").max())
        .sort("time", "host", "path", "title")
    )
    # A site is judged by its name, since its first few titles need not be typical of it.
    visits = visits.with_columns(Genres().of(visits.select("host", "path")).cast(pl.String))
    titled_hosts = set(visits.filter(title.is_not_null())["host"])
    kept = visits.filter(~pl.col("genre").is_in(left_out))
    kept = kept.filter(title.is_null() | title.is_last_distinct())
    found: dict[str, _Visit] = {}
    for host, path, heading, when, genre in kept.iter_rows():
        if label := heading or _words(host, path, host in titled_hosts):
            found[page_key(label)] = _Visit(host, path, label, when, genre)
    best = heapq.nlargest(_CANDIDATES, found, key=lambda key: priority(key, found[key].time))
    return [found[key] for key in best]


def _words(host: str, path: str | None, has_titles: bool) -> str:
    """Make a label for an untitled page from its address, or return "" to skip the page.

    If the site's other pages have titles, this one may be a redirect, so only its path can count.
    """
    words = page_words.path_words(path)
    if " " in words:
        return words
    return "" if has_titles else f"{page_words.host_words(host)} {words}".strip()


def _genres(visits: list[_Visit], encoder: Encoder, allowed: set[str]) -> list[str]:
    """Judge each page. One with no clear genre is sensitive if most of its site's pages are."""
    genres = page_genres([Signs(v.label, v.by_site, v.path) for v in visits], encoder, allowed)
    usual = _usual_by_host(visits, genres)
    return [
        usual[visit.host] if genre == OTHER and usual.get(visit.host) in SENSITIVE else genre
        for visit, genre in zip(visits, genres, strict=True)
    ]


def _texts(visits: list[_Visit]) -> list[str]:
    """Return the text to encode for each page, which is its title without the site's name."""
    endings = _usual_by_host(visits, [page_words.title_ending(one.label) for one in visits])
    return [page_words.without_site(one.label, one.host, endings.get(one.host)) for one in visits]


def _usual_by_host(visits: list[_Visit], values: Sequence[str | None]) -> dict[str, str]:
    """Return the value that most of a host's pages share, for each host that has one."""
    pages = Counter(visit.host for visit in visits)
    shared = Counter((visit.host, value) for visit, value in zip(visits, values, strict=True))
    return {
        host: value
        for (host, value), count in shared.items()
        if value and count >= _PAGES_A_PATTERN and 2 * count > pages[host]
    }
