"""Joining a running cluster. We never start one, since that would open ports on a user's behalf."""

import logging
import re
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import ray
from ray.exceptions import AuthenticationError, RayError

from nearveil.errors import InputError, NearveilError

RELEASE = version("nearveil")
_KNOCK_SECONDS = 3


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Connect to the cluster, or reuse a connection, and turn Ray's errors into ours."""
    is_ours = not ray.is_initialized()
    if is_ours:
        if address != "auto":
            _check_port(address)
        _join(address)
    try:
        with failures_explained():
            if not processors():
                raise NearveilError(f"no node at {address} offers a CPU; add one with `ray start`")
            yield
    finally:
        if is_ours:
            ray.shutdown()


@contextmanager
def failures_explained() -> Iterator[None]:
    try:
        yield
    except RayError as error:
        raise explained(error) from None


def processors() -> dict[str, float]:
    """Return the number of processors on each live node that has any, by Ray's id of the node."""
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return {
        n["NodeID"]: n["Resources"]["CPU"]
        for n in nodes
        if n["Resources"].get("CPU") and n["Alive"]
    }


def check_release(wanted: str) -> None:
    """Refuse to work on a node with another release, which might silently give other results."""
    if wanted != RELEASE:
        raise NearveilError(
            f"a node has nearveil {RELEASE} and this machine has {wanted}; install one on all"
        )


def explained(error: BaseException) -> BaseException:
    """Return the nearveil error that a node raised, or a one-line error for any other failure."""
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, NearveilError):
        return cause
    return NearveilError(
        f"the work failed on Ray ({_gist(cause)}); check that every node is up, has memory to "
        "spare, and has this release of nearveil"
    )


def _check_port(address: str) -> None:
    """Check that the port is open, since Ray keeps retrying a closed one and prints as it does."""
    parts = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address)
    if not parts or int(parts[2]) > 65_535:
        raise InputError(
            f"{address[:80]!r} is not a Ray address; give auto, or the HOST:PORT that "
            "`ray start --head` printed"
        )
    try:
        socket.create_connection((parts[1].strip("[]"), int(parts[2])), _KNOCK_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise NearveilError(
            f"no Ray cluster answers at {address} ({_gist(error)}); give the HOST:PORT that "
            "`ray start --head` printed"
        ) from None


def _join(address: str) -> None:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    # Ray prints its nodes' warnings to standard output, and has no public way to stop it.
    ray._private.worker._worker_logs_enabled = False
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except AuthenticationError:
        raise InputError(
            f"this machine lacks the token of the Ray cluster at {address}; copy its head's "
            "~/.ray/auth_token here, or set RAY_AUTH_MODE as it is set there"
        ) from None
    except (OSError, RuntimeError, ValueError, RayError) as error:
        raise NearveilError(
            f"cannot join a Ray cluster at {address} ({_gist(error)}); check the address with "
            "`ray status`, and that `ray start` has made this machine one of its nodes"
        ) from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts in its own


def _gist(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:160].rstrip(".")
