"""The error that a command shows without a traceback."""

import contextlib
from collections.abc import Iterator


class UserError(Exception):
    """Something that the user can mend. The message names the cause and the cure."""


@contextlib.contextmanager
def blame_settings() -> Iterator[None]:
    """Passes on the library's complaints about its arguments as the user's to mend."""
    try:
        yield
    except ValueError as error:
        raise UserError(str(error)) from error


def brief(error: BaseException) -> str:
    """The first line of what an error has to say."""
    text = getattr(error, "strerror", None) or getattr(error, "message", None) or str(error)
    return (text.strip().splitlines() or [type(error).__name__])[0][:300]
