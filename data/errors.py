"""The error that bad input raises, and the words that messages share."""

from collections.abc import Iterable, Sequence


class DataError(ValueError):
    """Bad data or a bad data setting. The message names the file, the cause and the cure."""


def reason(error: BaseException) -> str:
    """The gist of another library's error, short enough to quote in a one-line message."""
    text = getattr(error, "strerror", None) or getattr(error, "message", None) or str(error)
    return (text.strip() or type(error).__name__).splitlines()[0].rstrip(".:")[:300]


def some(names: Sequence[str], limit: int = 4) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def unused_note(names: Iterable[str], used: Iterable[str]) -> tuple[str, ...]:
    unused = sorted(set(names) - set(used))
    return (f"Not used: {some(unused)}.",) if unused else ()


def check_seed(seed: int) -> None:
    if seed < 0:
        raise DataError(f"The seed is {seed}. Use 0 or more.")
