"""The rows of a delimited text file, whatever its encoding and its delimiter."""

import codecs
import csv
import gzip
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from data.errors import DataError, reason

# By priority: where there are semicolons or tabs, commas are decimal marks.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_SNIFFED_LINES = 50
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Row(NamedTuple):
    line: int  # From 1, as an editor counts.
    cells: list[str]


def rows(path: Path) -> Iterator[Row]:
    """Yields the rows that hold anything, less any empty cells at their ends."""
    try:
        with _open(path) as text:
            head = list(itertools.islice(text, _SNIFFED_LINES))
            delimiter = _delimiter(head)
            lines: Iterable[str] = map(_mend, itertools.chain(head, text))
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
    def binary() -> gzip.GzipFile | io.BufferedReader:
        return gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")

    with binary() as stream:
        start = stream.read(4)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return io.TextIOWrapper(binary(), encoding)
    if len(start) == 4 and start.count(0) == 2:  # UTF-16 without a mark.
        return io.TextIOWrapper(binary(), "utf-16-le" if start[0] else "utf-16-be")
    return io.TextIOWrapper(binary(), "utf-8", errors="surrogateescape")


def _mend(line: str) -> str:
    """Reads a line that is not UTF-8 as Windows-1252, and drops stray marks."""
    if not line.isascii():
        raw = line.encode("utf-8", "surrogateescape")
        try:
            line = raw.decode("utf-8")
        except UnicodeDecodeError:
            line = raw.decode("cp1252", "replace")
        line = line.replace("\ufeff", "")  # Joining files leaves one at each seam.
    return line.removesuffix("\x1a")  # DOS's end-of-file mark.


def _delimiter(lines: list[str]) -> str:
    """The first delimiter that cuts some line into about as many cells as any other does."""
    counts = {mark: max((line.count(mark) for line in lines), default=0) for mark in _DELIMITERS}
    most = max(count for mark, count in counts.items() if mark != " ")
    if most < 3 <= counts[" "]:
        return " "
    return next(mark for mark in _DELIMITERS if 2 * counts[mark] >= most)
