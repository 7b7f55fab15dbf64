"""The errors that nearveil raises. An error's type shows whose mistake it was."""


class NearveilError(Exception):
    """The base of every error that nearveil raises on purpose."""


class InputError(NearveilError, ValueError):
    """The caller's file, query or option cannot be used."""


class DamagedIndexError(InputError):
    """An index file is cut short, altered, or of a format that this release cannot read."""


class DamagedGalleryError(InputError):
    """A gallery file is cut short, altered, or of a format that this release cannot read."""


class WrongSpaceError(InputError):
    """A query or filter does not suit the index, as when a text is given for vectors."""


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
    """A request was made for a version of the index that the broker does not serve."""


class DamagedRecordError(MessageError):
    """A fetched record cannot be read.

    Do not retry or report because of it. A broker could damage a record on purpose, and your
    reaction would show that you had fetched that record.
    """


class BrokerError(NearveilError):
    """The broker cannot be reached, or refused a request."""


class UnavailableError(BrokerError):
    """The broker is busy or briefly out of service. Try again later."""
