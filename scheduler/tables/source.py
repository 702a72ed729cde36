"""From bytes to lines of text: gzip, encodings and line ends, within limits."""

import codecs
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self, cast

from scheduler.tables.errors import FileError

MIB = 1024**2
LARGEST_FILE = 256 * MIB
LONGEST_LINE = MIB
MOST_LINES = 10_000_000

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "is an old .xls or a password-protected workbook: save it as plain xlsx or CSV",
    b"%PDF-": "is a PDF: give the table itself, as CSV or xlsx",
    b"\x1f\x8b": "is gzipped twice: unpack it once",
    b"BZh91AY": "is packed with bzip2: unpack it, or use gzip",
    b"\xfd7zXZ": "is packed with xz: unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "is packed with zstd: unpack it, or use gzip",
    b"PAR1": "is a Parquet file: save it as CSV",
}
_NOT_UTF8 = re.compile("[\udc80-\udcff]+")
_TERMINAL_CODES = re.compile("\x1b\\[[0-9;]*[A-Za-z]|[\x00\x1a]")
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f]")


class Source:
    """A named file that can be read more than once. Its size, unpacked, is checked before anything is parsed."""

    def __init__(self, content: Path | bytes, name: str | None = None, limit: int = LARGEST_FILE) -> None:
        self.name = name or (str(content) if isinstance(content, Path) else "the file")
        self.limit = limit
        self._content = content
        self._gzipped = False
        with self.binary() as stream:
            if not stream.seekable():  # A pipe can be read only once.
                self.limit = min(limit, LARGEST_FILE)
                self._content = stream.read(self.limit + 1)
        with self.binary() as stream:
            self._gzipped = stream.read(2) == b"\x1f\x8b"
            self.size = stream.seek(0, io.SEEK_END)
        self.check_size(self.size)
        with self.binary() as stream:
            self._head = stream.read(4096)
            if self._gzipped:  # The size in gzip's own trailer wraps around at 4 GiB, so measure it.
                self.size = stream.seek(self.limit + 1)
        self.check_size(self.size, unpacked=True)
        for mark, cause in _OTHER_FORMATS.items():
            if self._head.startswith(mark):
                raise self.error(cause)

    @classmethod
    def of(cls, file: "Self | Path | str") -> Self:
        return cls(Path(file)) if isinstance(file, Path | str) else file

    @property
    def is_workbook(self) -> bool:
        return self._head.startswith(b"PK\x03\x04")

    def error(self, cause: str, line: int | None = None) -> FileError:
        return FileError(self.name, cause, line)

    def check_size(self, size: int, unpacked: bool = False, limit: int | None = None) -> None:
        limit = min(self.limit, limit or self.limit)
        if size > limit:
            when = " when unpacked" if unpacked else ""
            raise self.error(f"is over the limit of {limit / MIB:,g} MiB{when}: split it, or export less")

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        try:
            with self._content.open("rb") if isinstance(self._content, Path) else io.BytesIO(self._content) as stream:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if self._gzipped else stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.error("is a damaged or unfinished gzip file: copy or pack it again") from error
        except OSError as error:
            raise self.error(f"cannot be read: {error.strerror or error}") from error

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """Decoded, with "\\n" line ends. What is read from it should go through `tidy`."""
        encoding = self._encoding()
        with self.binary() as stream:
            yield io.TextIOWrapper(stream, encoding, "surrogateescape" if encoding == "utf-8-sig" else "replace")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number, without its line end."""
        with self.text() as stream:
            for number in range(1, MOST_LINES + 2):
                if not (line := stream.readline(LONGEST_LINE + 1)):
                    return
                if len(line := line.removesuffix("\n")) > LONGEST_LINE:
                    raise self.error(f"the line is over the limit of {LONGEST_LINE:,} characters", number)
                yield number, line if line.isascii() and line.isprintable() else tidy(line)
        raise self.error(f"is over the limit of {MOST_LINES:,} lines: split it, or export less")

    def opening(self) -> str:
        """The first few thousand characters, to tell formats apart by."""
        if self.is_workbook:
            return ""
        with self.text() as stream:
            return tidy(stream.read(16384))

    def _encoding(self) -> str:
        for mark, encoding in _BYTE_ORDER_MARKS:
            if self._head.startswith(mark):
                return encoding
        even, odd = self._head[0::2].count(0), self._head[1::2].count(0)
        if max(even, odd) > len(self._head) / 4 > 4 * min(even, odd):
            return "utf-16-be" if even > odd else "utf-16-le"
        return "utf-8-sig"


def tidy(text: str) -> str:
    """Text without colour codes or invisible marks, its accents composed, its stray bytes read as Windows-1252."""
    text = _TERMINAL_CODES.sub("", text)
    if text.isascii():
        return text
    text = _INVISIBLE.sub("", _NOT_UTF8.sub(_as_windows_1252, text))
    return unicodedata.normalize("NFC", text.replace("\u00a0", " "))


def _as_windows_1252(run: re.Match[str]) -> str:
    # Western words have an accent or two in a row. A longer run is another script's code page, which cannot be told
    # from its neighbours: it is marked as unreadable, and refused if a value that matters holds it.
    raw = run[0].encode("utf-8", "surrogateescape")
    return raw.decode("cp1252", "replace") if len(raw) <= 2 else "\ufffd" * len(raw)
