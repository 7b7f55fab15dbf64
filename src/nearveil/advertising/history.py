"""From a person's visits to the pages of their profile."""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import polars as pl

from nearveil.ads import stored
from nearveil.ads.page import Page
from nearveil.ads.profile import DAY, Profile, page_key, priority
from nearveil.advertising import page_words
from nearveil.advertising.judging.genres import UNJUDGED, Signs, page_genres
from nearveil.advertising.pages import encoded_pages
from nearveil.advertising.profile_encoder import check_encoder
from nearveil.core.work import Progress, silent
from nearveil.errors import InputError
from nearveil.tables.times import DateOrder
from nearveil.text import Encoder, EncoderLike, load_encoder
from nearveil.visits import Visits, read_visits
from nearveil.visits.genres import NO_INTEREST, OTHER, SENSITIVE, Genres
from nearveil.visits.people import Aliases, person_key

COLUMNS = ("user", "time", "host", "path", "title")

_CANDIDATES = 8 * stored.PAGES
"""The most pages that are encoded. The rest have too low a priority to enter the profile."""
_PAGES_A_PATTERN = 3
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
        history: What `read_visits` takes or returns.
        encoder: The text model that built the index, if not the default.
        allow: Sensitive genres that may become interests.
        user: The person to pick from a log of several.
    """
    allowed = {allow} if isinstance(allow, str) else set(allow)
    if unknown := allowed.difference(SENSITIVE):
        raise InputError(
            f"{min(unknown)!r} is not a sensitive genre; choose from {list(SENSITIVE)}"
        )
    model = load_encoder(encoder).suited_to(profile.encoder)
    check_encoder(profile, model)
    if not isinstance(history, Visits):
        history = read_visits(
            history,
            columns=COLUMNS,
            timezone=timezone,
            progress=progress,
            user=user,
            user_column=user_column,
            time_column=time_column,
            date_column=date_column,
            url_column=url_column,
            host_column=host_column,
            title_column=title_column,
            category_column=category_column,
            date_order=date_order,
            include_synced=include_synced,
            my_browsers=my_browsers,
            aliases=aliases,
            encoding=encoding,
            column_names=column_names,
            sheet=sheet,
            year=year,
        )
        user = None  # The reader has kept only them.
    table = _of_one_user(history.table, user)
    if table.is_empty():
        return 0
    pages = _pages(_candidates(table, {*NO_INTEREST, *SENSITIVE} - allowed), model, allowed)
    for page in pages:
        profile.read(page, allow=allowed)
    return sum(page.genre == UNJUDGED for page in pages)


def _of_one_user(table: pl.DataFrame, user: str | None) -> pl.DataFrame:
    if missing := set(COLUMNS).difference(table.columns):
        raise InputError(f"the visits have no column {min(missing)!r}; read them with {COLUMNS}")
    users = table["user"].unique().sort()
    some = ", ".join(f"{name!r:.40}" for name in users.head(5)) + ", ..." * (len(users) > 5)
    if user is None and len(users) > 1:
        raise InputError(
            f"the history has {len(users):,} users ({some}), and a profile is one person's; "
            "choose one with --user NAME or user=; a new name joins files that name nobody"
        )
    if user is None or table.is_empty():
        return table
    if not (own := [name for name in users if person_key(name) == person_key(user.strip())]):
        raise InputError(f"the history has no user {user!r}; choose from {some}")
    return table.filter(pl.col("user").is_in(own))


def _candidates(table: pl.DataFrame, left_out: set[str]) -> list[_Visit]:
    """The distinct pages with the best claim to a place, best first."""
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
    found: dict[str, _Visit] = {}
    for host, path, heading, when, genre in visits.iter_rows():
        if genre not in left_out and (label := heading or _words(host, path, host in titled_hosts)):
            found[page_key(label)] = _Visit(host, path, label, when, genre)
    best = heapq.nlargest(_CANDIDATES, found, key=lambda key: priority(key, found[key].time))
    return [found[key] for key in best]


def _words(host: str, path: str | None, has_titles: bool) -> str:
    """What stands in for a title. Where a site's other pages have one, this may be a redirect."""
    words = page_words.path_words(path)
    if " " in words:
        return words
    return "" if has_titles else f"{page_words.host_words(host)} {words}".strip()


def _pages(visits: list[_Visit], encoder: Encoder, allowed: set[str]) -> list[Page]:
    signs = [Signs(one.label, one.by_site, one.path) for one in visits]
    genres = page_genres(signs, encoder, allowed)
    rows_of_host = defaultdict(list)
    for row, visit in enumerate(visits):
        rows_of_host[visit.host].append(row)
    texts = [visit.label for visit in visits]
    for host, rows in rows_of_host.items():
        ending = _usual([page_words.title_ending(visits[row].label) for row in rows])
        topic = _usual([genres[row] for row in rows])
        for row in rows:
            texts[row] = page_words.without_site(visits[row].label, host, ending)
            if genres[row] == OTHER and topic in SENSITIVE:
                genres[row] = topic
    labels, times = [one.label for one in visits], [one.time for one in visits]
    return encoded_pages(texts, genres, labels, times, encoder)


def _usual(values: list[str | None]) -> str | None:
    """The value that most of a site's pages share, if there are enough to tell."""
    [(value, count)] = Counter(values).most_common(1)
    return value if count >= _PAGES_A_PATTERN and 2 * count > len(values) else None
