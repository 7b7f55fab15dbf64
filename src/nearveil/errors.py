"""The errors that nearveil raises. The type tells whose mistake it was."""


class NearveilError(Exception):
    """The base of every error that nearveil raises on purpose."""


class InputError(NearveilError, ValueError):
    """The caller's file, query or option cannot be used."""


class DamagedIndexError(InputError):
    """A file is not a whole index of a format that this release reads."""


class DamagedGalleryError(InputError):
    """A file is not a whole gallery of a format that this release reads."""


class WrongSpaceError(InputError):
    """A query is of another kind or dimension than the index's items."""


class EncoderMismatchError(WrongSpaceError):
    """The client's text encoder is not the one that built the index."""


class MissingPackageError(InputError, ImportError):
    """The slim install, `nearveil-client`, lacks a library that this job needs."""


class UnmatchedFilterWarning(UserWarning):
    """A filter names a value that no item has, which is most often a misspelling."""


class RelayWarning(UserWarning):
    """The publisher's relay has not taken some reports. The client keeps them, and tries again."""


class MessageError(NearveilError):
    """The other party sent bytes that break the protocol."""


class StaleManifestError(MessageError):
    """A request was made for another index than the one that the broker serves."""


class DamagedRecordError(MessageError):
    """A fetched record cannot be read. A broker that sees you react learns what you fetched."""


class BrokerError(NearveilError):
    """The broker cannot be reached, or refused a request."""


class UnavailableError(BrokerError):
    """The broker cannot answer just now, and will again shortly."""
