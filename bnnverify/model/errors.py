"""The exception tree."""

from pydantic import ValidationError


class BnnVerifyError(Exception):
    """The base of every error that bnnverify raises on purpose."""


class InputError(BnnVerifyError, ValueError):
    """A file or an option is wrong. The message names the place and the cause."""

    @classmethod
    def from_validation(cls, error: ValidationError, root: str = "") -> "InputError":
        """Word pydantic's first complaint as `place: cause`, with `root` leading the place."""
        first = error.errors(include_url=False, include_input=False)[0]
        place = root + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in first["loc"])
        cause = "unknown field" if first["type"] == "extra_forbidden" else first["msg"]
        cause = cause.removeprefix("Value error, ")
        return cls(f"{place.lstrip('.')}: {cause}" if place else cause)


class UnsupportedError(InputError):
    """The input is well formed, but it cannot be decided exactly."""


class LimitError(InputError):
    """The input is past a stated limit of size, nesting or memory."""


class EngineError(BnnVerifyError, RuntimeError):
    """An engine crashed or gave a witness that fails the replay. There is no verdict."""
