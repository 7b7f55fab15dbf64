"""Extract the words of a page's title and address that say what it is about."""

import re
from urllib.parse import unquote

from nearveil.advertising.judging.english import plain
from nearveil.visits.genres.hosts import in_own_script, split_host

_SEPARATOR = re.compile(r"\s+(?:[-|·•»:\N{EN DASH}\N{EM DASH}]|::)\s+|(?<=\.com):\s+")
_WORD = re.compile(r"[^\W\d_]{2,}")
_PATH_TOKEN = re.compile(r"\b[^\W\d]{3,20}\b")
_PATH_FILLER = {"index", "html", "htm", "php", "asp", "aspx", "jsp", "cgi", "bin", "wiki", "www"}


def without_site(title: str, host: str, usual_ending: str | None = None) -> str:
    """Remove the site's name from a title, since it would make all the site's pages look alike."""
    parts, name = _SEPARATOR.split(title), _letters(split_host(host).name)

    def names_site(part: str) -> bool:
        letters = _letters(part)
        shorter, longer = sorted([name, letters], key=len)
        return len(shorter) > 2 and shorter in longer and len(longer) <= len(shorter) + 10

    if len(parts) > 1 and (parts[-1] == usual_ending or names_site(parts[-1])):
        parts.pop()
    elif len(parts) > 1 and names_site(parts[0]):
        parts.pop(0)
    return " ".join(parts)


def title_ending(title: str) -> str | None:
    """Return a title's last part, such as "Daily News" in "Rain on the way | Daily News"."""
    *start, ending = _SEPARATOR.split(title)
    return ending if start else None


def path_words(path: str | None) -> str:
    """Return the words of a URL's path, without its numbers and codes."""
    words = _PATH_TOKEN.findall(unquote(path or "").replace("_", " ").lower())
    return " ".join(word for word in words if word not in _PATH_FILLER)


def host_words(host: str) -> str:
    return " ".join(_WORD.findall(in_own_script(split_host(host).name)))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", plain(text))
