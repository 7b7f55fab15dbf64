"""Names what to install when nearveil's code imports a library that `nearveil-client` leaves out.

Only that distribution has this module, as `nearveil.slim`, and `import nearveil` loads it. Any
module may be the first to need such a library, so the check is made once, in the import system.
"""

import sys
from contextlib import suppress
from types import FrameType

import nearveil
from nearveil.errors import InputError, MissingPackageError

_USERS_OF_THE_EXTRA = (
    "nearveil.text.",
    "nearveil.search.words.",
    "nearveil.advertising.profile_file",
)


class _LastResort:
    """The last finder on the import path. It reacts only to imports that nearveil's code makes."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if path is not None or name in sys.stdlib_module_names:
            return
        frame: FrameType | None = sys._getframe(1)
        while frame and _module_of(frame) in ("importlib._bootstrap", "_frozen_importlib"):
            frame = frame.f_back
        if not frame or not _module_of(frame).startswith("nearveil."):
            return
        if _module_of(frame).startswith(_USERS_OF_THE_EXTRA):
            raise MissingPackageError("text and ads need an extra; install nearveil-client[text]")
        if _module_of(frame) == "nearveil.counting.sealing":
            raise MissingPackageError(
                "reporting ads needs an extra; install nearveil-client[relay]"
            )
        raise MissingPackageError(
            f"this needs the full package, nearveil, since nearveil-client comes without {name}; "
            "uninstall nearveil-client, and then install nearveil",
        )


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _usable_names() -> list[str]:
    """Leaves the full package's names out of `dir(nearveil)`, since `help` loads all of those."""
    names = []
    for name in _all_names():
        with suppress(InputError):
            getattr(nearveil, name)
            names.append(name)
    return names


sys.meta_path.append(_LastResort)
_all_names, nearveil.__dir__ = nearveil.__dir__, _usable_names
