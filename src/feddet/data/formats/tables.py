"""CSV files, as programs and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice

from feddet.data import limits
from feddet.data.problems import MalformedError
from feddet.data.tree import Tree

SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ";,\t|"
_HEADER_BYTES = 8192
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")
# Between commas, a quoted 1,234 may as well be a thousand, so it is left to be refused.
_SURE_DECIMAL_COMMA = re.compile(r"(?!-?[1-9]\d{0,2},\d{3}$)" + _DECIMAL_COMMA.pattern)


@dataclass(frozen=True)
class Table:
    """One kind of CSV. Where a file has several headings for one column, the first here is used."""

    headings: Mapping[str, str]  # from each, in lower case and without punctuation, to its column
    marks: set[str]  # the columns that tell the header from a title above it
    numeric: tuple[str, ...]  # the columns that may have decimal commas

    def columns(self, tree: Tree, file: str) -> set[str]:
        """The columns in the file's header, or none if it is another kind of table."""
        start = tree.start_of(file, _HEADER_BYTES).decode("utf-8", "replace")
        return set(next(filter(None, map(self._header, start.splitlines())), ()))

    def rows(self, tree: Tree, file: str, needed: set[str]) -> Iterator[tuple[int, dict[str, str]]]:
        """The rows under the header, with their lines. A column that the file lacks is absent."""
        lines = tree.streamed(file, limits.TABLE_BYTES)
        headers = ((number, line, self._header(line)) for number, line in enumerate(lines, 1))
        first, header, places = next((each for each in headers if each[2]), (1, "", {}))
        if missing := needed.difference(places):
            raise MalformedError(f"the header lacks {', '.join(sorted(missing))}", first)
        rows = rows_of(chain([header], lines), first)
        _, headings = next(rows)
        width = len(headings)
        numeric = [place for column, place in places.items() if column in self.numeric]
        # Spreadsheets write another delimiter where the comma is the decimal mark.
        decimal = _SURE_DECIMAL_COMMA if _delimiter(header) == "," else _DECIMAL_COMMA
        for number, cells in rows:
            if any(cells[width:]):
                raise MalformedError(f"{len(cells)} cells under a header of {width}", number)
            if cells != headings:  # Files that were joined repeat their header.
                cells += [""] * (width - len(cells))
                for place in numeric:
                    if "," in cells[place] and decimal.fullmatch(cells[place]):
                        cells[place] = cells[place].replace(",", ".")
                yield number, {column: cells[place] for column, place in places.items()}

    def _header(self, line: str) -> dict[str, int]:
        _, cells = next(rows_of(iter([line[:_HEADER_BYTES]])), (0, []))
        plain = [re.sub(r"[^a-z0-9]", "", cell.casefold()) for cell in cells]
        places: dict[str, int] = {}
        for heading, column in self.headings.items():
            if heading in plain:
                places.setdefault(column, plain.index(heading))
        return places if self.marks <= places.keys() else {}


def rows_of(lines: Iterator[str], first: int = 1) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, with their lines. The first line shows the delimiter."""
    top = list(islice(lines, 1))
    delimiter = _delimiter("".join(top))
    reader = csv.reader(chain(top, lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                yield first + reader.line_num - 1, cells
    except csv.Error as error:
        raise MalformedError(f"not valid CSV ({error})", first + reader.line_num - 1) from error


def _delimiter(line: str) -> str:
    return max(_DELIMITERS, key=line.count)
