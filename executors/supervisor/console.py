"""Where a process's output goes: a pipe, or a terminal that people can attach to.

A viewer sends `{"data": BASE64}` and `{"size": [ROWS, COLUMNS]}`, and gets `{"data": BASE64}`, then `{"exit": CODE}`.
"""

import asyncio
import os
import termios
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress

from executors.supervisor import control
from executors.supervisor.spawn import readable

SCROLLBACK = 16 * 1024
VIEWER_PATIENCE = 10.0  # Seconds for which a viewer that does not read may hold up the output.


class Pipe:
    def __init__(self, keep: Callable[[bytes], None]) -> None:
        self._keep = keep
        self._ours, self._theirs = self._open()
        os.set_blocking(self._ours, False)
        self.stdio = (0, self._theirs, self._theirs)
        self._pumping: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._pumping = self._pumping or asyncio.create_task(self._pump())

    def _open(self) -> tuple[int, int]:
        return os.pipe()

    async def finish(self, exit_code: int | None) -> None:
        """Pass on what was written last. Whatever is still writing gets no further."""
        if self._pumping:
            self._pumping.cancel()
            await asyncio.wait([self._pumping])
        for _ in range(256):
            if not self._take():
                break
        os.close(self._ours)
        os.close(self._theirs)
        self._ours = -1

    async def _pump(self) -> None:
        while True:
            await readable(self._ours)
            self._take()
            await self._flush()

    def _take(self) -> bool:
        try:
            data = os.read(self._ours, 2**16)
        except OSError:
            return False
        self._show(data)
        return bool(data)

    def _show(self, data: bytes) -> None:
        self._keep(data)

    async def _flush(self) -> None:
        pass


class Terminal(Pipe):
    def __init__(self, keep: Callable[[bytes], None]) -> None:
        super().__init__(keep)
        self.stdio = (self._theirs,) * 3
        self._viewers: set[asyncio.StreamWriter] = set()
        self._recent = b""

    def _open(self) -> tuple[int, int]:
        ours, theirs = os.openpty()
        termios.tcsetwinsize(ours, (24, 80))
        return ours, theirs

    def say(self, notice: str) -> None:
        self._show(f"\r\n[fairhour: {notice}]\r\n".encode())

    async def attach(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Returns when the viewer leaves. Several may be attached at once."""
        writer.write(control.encode({"data": b64encode(self._recent).decode()}))
        self._viewers.add(writer)
        try:
            with suppress(OSError, ValueError, TypeError, OverflowError, termios.error):
                while True:
                    message = await control.receive(reader)
                    if "size" in message:
                        termios.tcsetwinsize(self._ours, message["size"])
                    await self._type(b64decode(message.get("data", "")))
        finally:
            self._viewers.discard(writer)

    async def finish(self, exit_code: int | None) -> None:
        await super().finish(exit_code)
        for writer in self._viewers:
            writer.transport.set_write_buffer_limits(0)
            writer.write(control.encode({"exit": exit_code}))
        await self._flush()

    async def _type(self, keys: bytes) -> None:
        while keys:
            try:
                keys = keys[os.write(self._ours, keys) :]
            except BlockingIOError:
                await asyncio.sleep(0.01)

    def _show(self, data: bytes) -> None:
        super()._show(data)
        self._recent = (self._recent + data)[-SCROLLBACK:]
        for writer in self._viewers:
            writer.write(control.encode({"data": b64encode(data).decode()}))

    async def _flush(self) -> None:
        for writer in list(self._viewers):
            try:
                async with asyncio.timeout(VIEWER_PATIENCE):
                    await writer.drain()
            except OSError:
                self._viewers.discard(writer)
                writer.transport.abort()
