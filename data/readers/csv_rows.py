"""The rows of a delimited text file, whatever its encoding and its delimiter."""

import csv
import gzip
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from data.errors import DataError, reason

# By priority: where there are semicolons or tabs, commas are decimal marks.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_SNIFFED_LINES = 50
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252", "utf_16_le", "utf_16_be"]
# A table is mostly digits and marks, which in prose would count as a mess.
_MOST_MESS = 2.0


class Row(NamedTuple):
    line: int  # From 1, as an editor counts.
    cells: list[str]


def rows(path: Path) -> Iterator[Row]:
    """Yields the rows that hold anything, less any empty cells at their ends."""
    try:
        with _open(path) as text:
            head = list(itertools.islice(text, _SNIFFED_LINES))
            delimiter = _delimiter(head)
            lines: Iterable[str] = map(_without_marks, itertools.chain(head, text))
            if delimiter == " ":
                lines = map(str.strip, lines)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                while cells and not cells[-1].strip():
                    cells.pop()
                if cells:
                    yield Row(reader.line_num, cells)
    except (csv.Error, UnicodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DataError(
            f"{path} is damaged or is not CSV text ({reason(error)}). Save it again as UTF-8 CSV."
        ) from error


def _open(path: Path) -> io.TextIOWrapper:
    content = path.read_bytes()
    content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    readings = charset_normalizer.from_bytes(
        content, threshold=_MOST_MESS, cp_isolation=_ENCODINGS, enable_fallback=False
    )
    if not readings:
        raise UnicodeError("it is not UTF-8, UTF-16 or Windows-1252")
    # They come likeliest first, but what can be read as UTF-8 is meant as that.
    best = min(readings, key=lambda reading: reading.encoding != "utf_8")
    if best.encoding == "cp1252" and not content.decode(errors="ignore").isascii():
        raise UnicodeError("some of it is UTF-8, and some is not")
    return io.TextIOWrapper(io.BytesIO(content), best.encoding)


def _without_marks(line: str) -> str:
    """Joining files leaves a byte-order mark at each seam, and DOS marks a file's end."""
    return line.replace("\ufeff", "").removesuffix("\x1a")


def _delimiter(lines: list[str]) -> str:
    """The first delimiter that cuts some line into about as many cells as any other does."""
    counts = {mark: max((line.count(mark) for line in lines), default=0) for mark in _DELIMITERS}
    most = max(count for mark, count in counts.items() if mark != " ")
    if most < 3 <= counts[" "]:
        return " "
    return next(mark for mark in _DELIMITERS if 2 * counts[mark] >= most)
