"""Fetch and shrink many pictures in parallel, and reuse the cached ones that have not changed."""

import hashlib
import re
import warnings
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from nearveil import limits
from nearveil.catalog.pictures.addresses import is_inline
from nearveil.catalog.pictures.cache import Cache, Copy
from nearveil.catalog.pictures.choice import PassingError, PictureError, Places
from nearveil.catalog.pictures.download import AT_ONCE, Downloader
from nearveil.catalog.pictures.local import read_file, read_inline
from nearveil.catalog.pictures.shrinking import shrink
from nearveil.core.work import Progress

_STEP = "Getting pictures"
_URL = re.compile(r"(?i)(?!file:)(?:[a-z][a-z\d+.-]*:)?//")


def gather(
    addresses: Collection[str], folder: Path | None, places: Places, progress: Progress
) -> tuple[dict[str, str], dict[str, PictureError]]:
    """Return the pictures and the failures by address.

    A cached one whose host is down is in both.
    """
    cache, failures = Cache(places), dict[str, PictureError]()
    copies = cache.load(addresses)
    downloader = Downloader(places, limits.PICTURE_RUN_SECONDS + len(addresses))

    def renew(address: str) -> None:
        try:
            copies[address] = _copy(address, copies.get(address), downloader, folder, places)
        except PictureError as failure:
            failures[address] = type(failure)(*failure.args)  # its traceback holds the whole file
            if not isinstance(failure, PassingError):
                copies.pop(address, None)

    # New pictures go first, so that runs which are short of time still get through them all.
    order = sorted(addresses, key=copies.__contains__)
    with closing(downloader), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # The summary tells of what matters.
        pool = ThreadPoolExecutor(AT_ONCE)
        try:
            for done, _ in enumerate(pool.map(renew, order), 1):
                progress(_STEP, done, len(order))
        finally:
            pool.shutdown(cancel_futures=True)
            cache.store(copies, gone=failures.keys() - copies.keys())
    return {address: copy.picture for address, copy in copies.items()}, failures


def _copy(
    address: str, old: Copy | None, downloader: Downloader, folder: Path | None, places: Places
) -> Copy:
    if not _URL.match(address):
        local = read_inline(address) if is_inline(address) else read_file(address, folder, places)
        return _shrunk(local, old)
    known = {"If-None-Match": old.etag, "If-Modified-Since": old.last_modified} if old else {}
    url = f"https:{address}" if address.startswith("//") else address
    content, headers = downloader.get(url, {name: value for name, value in known.items() if value})
    if old and content is None:
        return old
    return _shrunk(content or b"", old)._replace(
        etag=headers.get("ETag", ""), last_modified=headers.get("Last-Modified", "")
    )


def _shrunk(content: bytes, old: Copy | None) -> Copy:
    digest = hashlib.sha256(content).digest()
    return Copy(old.picture if old and old.digest == digest else shrink(content), digest)
