"""Which row is the header, and which of its cells is which column."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scheduler.tables.errors import FileError, quoted

HEADER_WITHIN = 50
MOST_COLUMNS = 1000


@dataclass(frozen=True)
class Column:
    """A column to look for. Where a file has several of its names, the one listed first wins."""

    name: str
    aliases: tuple[str, ...] = ()
    required: bool = True
    heading: str = ""  # What the user says that the file calls it, in place of every other name.

    @property
    def names(self) -> tuple[str, ...]:
        return (self.heading,) if self.heading else (self.name, *self.aliases)


class MissingColumns(FileError):
    """The header lacks required columns. `header` is empty when no row looks like a header at all."""

    def __init__(self, file: str, missing: Sequence[str], header: Sequence[str], line: int | None) -> None:
        if header:
            found = ", ".join(quoted(cell, 30) for cell in header[:20] if cell.strip())
            cause = f"no column named {' or '.join(missing)}; the header has {found}"
        else:
            cause = f"has no header in its first {HEADER_WITHIN} lines: add a row that names {', '.join(missing)}"
        super().__init__(file, cause, line)
        self.missing, self.header = missing, header


def key(name: str) -> str:
    """What is left of a column's name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:200]).casefold())


def lookalikes(names: Iterable[str]) -> list[str]:
    """The names that differ from another only in letter case, spaces or punctuation, and may be slips of the hand."""
    counts = Counter(map(key, distinct := sorted(set(names))))
    return [name for name in distinct if counts[key(name)] > 1]


def known_keys(columns: Iterable[Column]) -> frozenset[str]:
    return frozenset(key(name) for column in columns for name in column.names)


def score(cells: Sequence[str], known: frozenset[str]) -> int:
    """How much a row looks like the header."""
    return len(known.intersection(map(key, cells))) if len(cells) <= MOST_COLUMNS else 0


def locate(header: Sequence[str], columns: Iterable[Column]) -> dict[str, list[int]]:
    """Where each column stands. More than one place means that the header repeats its name."""
    keys = [key(cell) for cell in header]
    places = {}
    for column in columns:
        if name := next((name for name in map(key, column.names) if name in keys), None):
            places[column.name] = [place for place, found in enumerate(keys) if found == name]
    return places
