"""What a command tells the user: notes, and errors without a traceback."""

import contextlib
import sys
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


def note(text: str) -> None:
    """Tells the user something, on the stream that also carries the progress bars."""
    from tqdm import tqdm

    tqdm.write(text, file=sys.stderr)
