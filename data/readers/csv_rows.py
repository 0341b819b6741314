"""The rows of a delimited text file, whatever its encoding."""

import contextlib
import csv
import gzip
import io
import itertools
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from data.errors import DataError, reason
from data.readers.files import File

# By priority: where there are semicolons or tabs, commas are decimal marks.
DELIMITERS = ("\t", ";", "|", ",", " ")
# Titles and remarks may come before the table, in so many rows at most.
PREAMBLE_ROWS = 30

# A few words among numbers are too little to tell more code pages apart.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SAMPLE_BYTES = 1 << 17
_DAMAGE = (csv.Error, UnicodeError, EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error)


class Row(NamedTuple):
    line: int  # From 1, as an editor counts.
    cells: list[str]


def matches(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


@contextlib.contextmanager
def opened(file: File) -> Iterator[io.TextIOWrapper]:
    """The text. A fault in reading it, within this block, gives an error that names the file."""
    import chardet

    try:
        with file.open() as raw, gzip.open(raw) if file.suffix == ".gz" else raw as stream:
            sample = _telling_block(stream)
            if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise DataError(f"{file.path} is a workbook or an archive. Save it as CSV.")
            encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
            if encoding == "Windows-1252" and not sample.decode(errors="ignore").isascii():
                raise UnicodeError("some of it is UTF-8, and some is not")
            yield io.TextIOWrapper(stream, encoding or "utf-8")
    except _DAMAGE as error:
        raise DataError(
            f"{file.path} is damaged or is not CSV text ({reason(error)}). "
            "Save it again as UTF-8 CSV."
        ) from error


def _telling_block(stream: IO[bytes] | gzip.GzipFile) -> bytes:
    """The first block with more than ASCII in it, since a table may be too large to read whole."""
    first = stream.read(_SAMPLE_BYTES)
    blocks = itertools.chain([first], iter(lambda: stream.read(_SAMPLE_BYTES), b""))
    sample = next(itertools.filterfalse(bytes.isascii, blocks), first)
    stream.seek(0)
    return sample


def encoding_note(file: File, text: io.TextIOWrapper, words: Iterable[str]) -> tuple[str, ...]:
    word = next(itertools.filterfalse(str.isascii, words), None)
    if word is None or text.encoding != "Windows-1252":
        return ()
    return (f"{file.name} is read as Windows-1252. If {word!r} looks wrong, save it as UTF-8.",)


def parse(lines: Iterable[str], delimiter: str, lines_before: int = 0) -> Iterator[Row]:
    """Yields the rows that hold anything, less any empty cells at their ends."""
    # Joining files leaves a byte-order mark at each seam, and DOS marks a file's end.
    lines = (line.replace("\ufeff", "").removesuffix("\x1a") for line in lines)
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield Row(lines_before + reader.line_num, cells)


def likeliest_delimiter(lines: list[str]) -> str:
    """The first that cuts some line of a wide table into about as many cells as any other does."""
    counts = {mark: max((line.count(mark) for line in lines), default=0) for mark in DELIMITERS}
    most = max(count for mark, count in counts.items() if mark != " ")
    if most < 3 <= counts[" "]:
        return " "
    return next(mark for mark in DELIMITERS if 2 * counts[mark] >= most)
