"""The one error that bad input raises."""


class DataError(ValueError):
    """Bad data or a bad data setting. The message names the file, the cause and the cure."""


def reason(error: BaseException) -> str:
    """The gist of another library's error, short enough to quote in a one-line message."""
    text = getattr(error, "strerror", None) or getattr(error, "message", None) or str(error)
    return (text.strip() or type(error).__name__).splitlines()[0].rstrip(".:")[:300]


def check_seed(seed: int) -> None:
    if seed < 0:
        raise DataError(f"The seed is {seed}. Use 0 or more.")
