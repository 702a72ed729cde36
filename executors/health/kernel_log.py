"""Follows the kernel's log, from the device or from a text file, without reading any line twice."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from executors.repair import boot_id

LINE_LIMIT = 8192  # /dev/kmsg refuses a smaller buffer.


class Position(Struct, frozen=True):
    """`next` is a record's number within the boot `source`, or a byte offset within the file `source`."""

    source: str
    next: int


class KernelLog:
    """With no `position`, what is there already is history. After a reboot or a rotation, all of it is new."""

    def __init__(self, path: Path, position: Position | None) -> None:
        self.path, self.position = path, position
        self._device: int | None = None

    def read(self) -> Iterator[str]:
        """The lines since the last call. Raises OSError."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            self.position = self.position or Position("", 0)
            raise
        if stat.S_ISCHR(status.st_mode):
            yield from self._records()
        elif stat.S_ISREG(status.st_mode):
            yield from self._lines()
        else:
            raise OSError("it is neither a file nor a device")

    def close(self) -> None:
        if self._device is not None:
            os.close(self._device)
            self._device = None

    def _lines(self) -> Iterator[str]:
        with self.path.open("rb") as file:
            status = os.fstat(file.fileno())
            source = f"inode {status.st_ino}"
            known = self.position or Position(source, status.st_size)
            offset = known.next if known.source == source and known.next <= status.st_size else 0
            file.seek(offset)
            while (line := file.readline(LINE_LIMIT)).endswith(b"\n") or len(line) == LINE_LIMIT:
                offset += len(line)
                yield line.decode("utf-8-sig", errors="replace")
            self.position = Position(source, offset)

    def _records(self) -> Iterator[str]:
        if self._device is None:
            self._device = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        known, boot = self.position, boot_id()
        following = known.next if known and known.source == boot else 0
        for record in _waiting_records(self._device):
            number = int(record.split(",", 2)[1])
            if number >= following:
                following = number + 1
                if known:
                    yield record.partition("\n")[0]
        self.position = Position(boot, following)


def _waiting_records(device: int) -> Iterator[str]:
    while True:
        try:
            record = os.read(device, LINE_LIMIT)
        except BrokenPipeError:
            continue  # The ring overtook us; the next read gives the oldest record left.
        except BlockingIOError:
            return
        if not record[:1].isdigit():
            raise OSError("it is not the kernel's log device")
        yield record.decode(errors="replace")
