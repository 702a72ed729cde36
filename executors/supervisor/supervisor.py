"""Runs one rank to its confirmed end."""

import asyncio
import os
import socket
import time
from collections.abc import Awaitable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from executors.supervisor import control, status
from executors.supervisor.output import Log
from executors.supervisor.spawn import StartError, spawn
from executors.supervisor.spec import Spec
from executors.supervisor.tree import Tree, birth

ANNOUNCE_DELAY = 0.02  # A job that ends within this has its start and its exit reported together.


class Supervisor:
    def __init__(self, spec: Spec, status_fd: int) -> None:
        self._spec, self._status_fd = spec, status_fd
        self._loop, self._tree = asyncio.get_running_loop(), Tree()
        self._log = Log(Path(spec.folder), spec.log_limit)
        self._copy: int | None = None
        self._signalled = False
        self._out_of_grace = asyncio.Event()
        self._source, self._sink = os.pipe()
        os.set_blocking(self._source, False)

    async def run(self, listener: socket.socket) -> None:
        work = asyncio.create_task(self._work())
        await asyncio.start_unix_server(self._serve, sock=listener, limit=control.LONGEST_LINE)
        await _first(asyncio.shield(work), self._out_of_grace.wait())
        signalled = self._signalled
        if signalled:  # A wrapper shell dies of the signal at once, while its child is still saving a checkpoint.
            await _first(self._tree.empty.wait(), self._out_of_grace.wait())
        if not await self._tree.kill(self._spec.kill_timeout):
            self._record(stuck=True)
            self._announce()
            while not await self._tree.kill(self._spec.kill_timeout):
                pass
        end = await work
        while self._pump():
            pass
        self._record(ended_at=time.time(), signalled=signalled, **end)
        self._announce()

    async def _work(self) -> dict[str, Any]:
        started_at = time.time()
        try:
            child = await spawn(self._spec, self._tree, (0, self._sink, self._sink))
        except StartError as error:
            self._log.write(f"fairhour: {error}\n".encode())
            return {"cause": error.cause, "detail": str(error)}
        self._copy = child.output
        self._loop.add_reader(self._source, self._pump)
        self._record(started_at=started_at, supervisor=os.getpid(), leader=[child.pid, birth(child.pid)])
        self._loop.call_later(ANNOUNCE_DELAY, self._announce)
        return {"cause": "exit", "exit_code": await child.exit}

    def _pump(self) -> bool:
        try:
            data = os.read(self._source, 2**16)
        except BlockingIOError:
            return False
        self._log.write(data)
        if self._copy is not None:
            with suppress(OSError):
                os.write(self._copy, data)
        return bool(data)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError):
            if control.peer_uid(writer.get_extra_info("socket")) != os.geteuid():
                return
            request = await control.receive(reader)
            if request.get("version") == control.VERSION and request.get("do") == "stop":
                self._stop(request["signal"], request["grace"])

    def _stop(self, number: int, grace: float) -> None:
        """The signal is sent once, however often we are asked. The earliest deadline stands."""
        if not self._signalled:
            self._signalled = True
            self._tree.signal(number)
        self._loop.call_later(grace, self._out_of_grace.set)

    def _record(self, **facts: Any) -> None:
        while True:
            with suppress(OSError):  # A copy-on-write file system can refuse even space that was set aside.
                return status.add(self._status_fd, **facts)
            time.sleep(1)

    def _announce(self) -> None:
        with suppress(OSError):  # No executor is listening. The next one reads every status when it starts.
            fd = os.open(self._spec.events, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(fd, Path(self._spec.folder).name.encode() + b"\n")
            finally:
                os.close(fd)


async def _first(*waits: Awaitable[object]) -> None:
    _, pending = await asyncio.wait(map(asyncio.ensure_future, waits), return_when=asyncio.FIRST_COMPLETED)
    for future in pending:
        future.cancel()
