"""The service's own refusals. Each has an HTTP status, beside those of `InputError` and `LimitError`."""

from bnnverify.model.errors import BnnVerifyError


class NotFound(BnnVerifyError):
    """There is no such job or network."""


class Conflict(BnnVerifyError):
    """The request clashes with what is stored."""


class Busy(BnnVerifyError):
    """The queue is full. The same request may succeed later."""


class Unavailable(BnnVerifyError):
    """The database cannot be reached."""


class Full(BnnVerifyError):
    """The store's disk has no room for more."""

    def __str__(self) -> str:
        return "the store's disk is full: delete some jobs or networks, or make room on it"
