"""From lines to rows of cells: quoted CSV, a tool's unquoted output, or fixed-width columns under a ruler."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from scheduler.tables.header import HEADER_WITHIN, MOST_COLUMNS, score
from scheduler.tables.source import LONGEST_LINE, Source

MOST_LINES_IN_A_ROW = 200

Line = tuple[int, str]
Record = tuple[int, list[str]]

_RULER = re.compile(r" *-+( +-+)+ *")
_PUNCTUATION = re.compile(r"[^\w\s\"']{1,4}")
_FENCE = re.compile(r"```\w*\s*")


@dataclass
class Grid:
    """A header, and the rows below it as they were split."""

    header: list[str]
    header_line: int
    above: list[int]  # Lines with content above the header.
    records: Callable[[bool], Iterator[Record]]  # Its argument: may an unquoted value hold a line break?
    delimiter: str = ""
    fixed_width: bool = False
    notes: list[str] = field(default_factory=list)


def text_grid(source: Source, known: frozenset[str]) -> Grid | None:
    lines = (line for line in source.lines() if not (line[1].startswith("```") and _FENCE.fullmatch(line[1])))
    head = list(islice(lines, HEADER_WITHIN + 1))
    guesses = [
        (score(cells, known), -index, delimiter, cells)
        for index, (_, text) in enumerate(head[:HEADER_WITHIN])
        for delimiter, cells in _ways_to_split(text, head[index + 1][1] if index + 1 < len(head) else "")
    ]
    best = max(guesses, key=lambda guess: (*guess[:2], len(guess[3]), len(guess[2])), default=None)
    if not best or not best[0]:
        return None
    index, delimiter, header = -best[1], best[2], best[3]
    above = [number for number, text in head[:index] if text.strip(" \t,;|") and not text.lower().startswith("sep=")]
    if delimiter:
        rows = _Splitter(chain(head[index + 1 :], lines), delimiter, len(header))
        return Grid(header, head[index][0], above, rows.records, delimiter)
    spans = _spans(head[index + 1][1])
    cut = ((number, _cut(text, spans)) for number, text in chain(head[index + 2 :], lines))
    return Grid(header, head[index][0], above, lambda _: cut, fixed_width=True)


def _ways_to_split(text: str, below: str) -> Iterator[tuple[str, list[str]]]:
    if len(text) > 100 * MOST_COLUMNS:
        return
    if len(below) < 100 * MOST_COLUMNS and _RULER.fullmatch(below):
        yield "", [text[span] for span in _spans(below)]
        return
    # Any mark may be the delimiter (sacct takes --delimiter), but only one that is used throughout.
    others = [mark for mark, count in Counter(_PUNCTUATION.findall(text)).most_common(2) if count > 1]
    for delimiter in dict.fromkeys([",", *(mark for mark in ";\t|" if mark in text), *others]):
        yield delimiter, _unquote(text, delimiter) or text.split(delimiter)


def _spans(ruler: str) -> list[slice]:
    return [slice(*dashes.span()) for dashes in re.finditer("-+", ruler)]


def _cut(text: str, spans: Sequence[slice]) -> list[str]:
    """The cells of a fixed-width row, or the row whole if it is out of line. C programs pad by bytes, not letters."""
    raw = text.encode()
    if not any(raw[span.stop : span.stop + 1].strip() for span in spans):
        return [raw[span].decode(errors="replace") for span in spans]
    if not any(text[span.stop : span.stop + 1].strip() for span in spans):
        return [text[span] for span in spans]
    return [text]


def _unquote(text: str, delimiter: str) -> list[str] | None:
    """The cells of one row of CSV, or None if its quotes are not those of CSV."""
    if len(delimiter) > 1:
        return None
    padded = ' "' in text  # Spaces are otherwise kept: sshare's tree is in its indentation.
    for candidate in (text, re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', text)):
        try:
            return next(csv.reader([candidate], delimiter=delimiter, skipinitialspace=padded, strict=True))
        except csv.Error:
            continue
    return None


class _Splitter:
    def __init__(self, lines: Iterator[Line], delimiter: str, width: int) -> None:
        self.lines, self.delimiter, self.width = lines, delimiter, width
        self.ahead: deque[Line] = deque()

    def records(self, unquoted_breaks: bool) -> Iterator[Record]:
        while line := self.ahead.popleft() if self.ahead else next(self.lines, None):
            number, text = line
            cells = text.split(self.delimiter)
            if '"' in text:
                cells = self._quoted(text, cells, unquoted_breaks) or cells
            if unquoted_breaks and len(cells) < self.width and text.strip():
                cells = self._continued(cells)
            yield number, cells

    def _quoted(self, text: str, plain: Sequence[str], from_a_tool: bool) -> list[str] | None:
        """A tool that quotes nothing may still print a quote, so its lines are CSV only where that makes them fit."""
        if (cells := _unquote(text, self.delimiter)) is not None:
            return cells if not from_a_tool or len(cells) == self.width or len(plain) < self.width else None
        if from_a_tool and len(plain) >= self.width and self._is_whole(self._peek(0)):
            return None
        for count in range(MOST_LINES_IN_A_ROW):
            if (more := self._peek(count)) is None or len(text := f"{text}\n{more}") > LONGEST_LINE:
                break
            if '"' in more and text.count('"') % 2 == 0:
                if (cells := _unquote(text, self.delimiter)) is not None:
                    self._drop(count + 1)
                return cells
        return None

    def _continued(self, cells: list[str]) -> list[str]:
        """A short row joined with the short lines below it, if together they make a whole one."""
        missing = self.width - len(cells)
        for count in range(MOST_LINES_IN_A_ROW):
            if (more := self._peek(count)) is None or self._is_whole(more):
                break
            if (missing := missing - more.count(self.delimiter)) <= 0:
                rest = "\n".join(text for _, text in islice(self.ahead, count + 1)).split(self.delimiter)
                self._drop(count + 1)
                return [*cells[:-1], f"{cells[-1]}\n{rest[0]}", *rest[1:]]
        return cells

    def _is_whole(self, text: str | None) -> bool:
        return text is None or text.count(self.delimiter) + 1 >= self.width

    def _peek(self, index: int) -> str | None:
        if index >= len(self.ahead):
            self.ahead.extend(islice(self.lines, 1))
        return self.ahead[index][1] if index < len(self.ahead) else None

    def _drop(self, count: int) -> None:
        for _ in range(count):
            self.ahead.popleft()
