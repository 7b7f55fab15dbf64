"""A client's way to a broker over HTTP."""

from http import HTTPStatus

import urllib3

from nearveil import limits
from nearveil.errors import BrokerError, InputError, MessageError, StaleManifestError
from nearveil.web import MANIFEST_PATH, MEDIA_TYPE, QUERY_PATH
from nearveil.web.cache import ManifestCache

_REASON_BYTES = 200


class HttpTransport:
    """Keeps its connection open, sends no cookie, follows no redirect and never retries."""

    def __init__(self, url: str, timeout: float = 30.0, *, cache: bool = True) -> None:
        try:
            parts = urllib3.util.parse_url(url)
        except urllib3.exceptions.LocationParseError:
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host:
            raise InputError("a broker's URL looks like http://127.0.0.1:8400 or https://host/path")
        if parts.auth or parts.query or parts.fragment:
            raise InputError("a broker's URL takes no user, password, query or fragment; remove it")
        self._url = parts.url.rstrip("/")
        self._pool = urllib3.PoolManager(retries=False, timeout=timeout, maxsize=8)
        self._cache = ManifestCache(self._url) if cache else None

    def manifest(self, fresh: bool) -> bytes:
        if self._cache and not fresh and (stored := self._cache.load()):
            return stored
        manifest = self._call("GET", MANIFEST_PATH, None, limits.MANIFEST_BYTES)
        if self._cache:
            self._cache.store(manifest)
        return manifest

    def exchange(self, request: bytes, reply_limit: int) -> bytes:
        return self._call("POST", QUERY_PATH, request, reply_limit)

    def _call(self, method: str, path: str, body: bytes | None, limit: int) -> bytes:
        try:
            response = self._pool.request(
                method,
                self._url + path,
                body=body,
                headers={"Content-Type": MEDIA_TYPE} if body else {},
                preload_content=False,
                decode_content=False,
                redirect=False,
            )
            content = response.read(limit + 1)
            if len(content) > limit:
                response.close()  # unread bytes would be taken for the next reply
            response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error.__cause__, "strerror", None) or error
            raise BrokerError(
                f"no answer from the broker at {self._url} ({cause}); "
                "check the URL, and that `nearveil serve` is running"
            ) from None
        if response.status == HTTPStatus.CONFLICT:
            raise StaleManifestError("the broker's index keeps changing; try again shortly")
        if response.status != HTTPStatus.OK:
            hint = "" if body else "; check that the URL is a nearveil broker's"
            reason = content[:_REASON_BYTES].decode(errors="replace")
            raise BrokerError(
                f"{self._url}{path} answered with status {response.status} ({reason!r}){hint}"
            )
        if len(content) > limit:
            raise MessageError(f"the broker's reply is longer than the {limit:,} bytes expected")
        return content
