"""Carries `srun` steps from rank 0, where a batch script runs, to the supervisors of all ranks.

Each rank keeps one spare connection to rank 0. A step uses it up and the rank dials again, so nothing is multiplexed,
and a rank learns that the script has ended when its spare closes. Both ends prove that they know the attempt's secret.
"""

import asyncio
import hmac
import os
import socket
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from executors.supervisor import control
from executors.supervisor.control import Message
from executors.supervisor.spawn import StartError, failing
from executors.supervisor.spec import Gang, Spec
from executors.supervisor.tasks import Tasks
from executors.supervisor.tree import Tree

HANDSHAKE_TIMEOUT = 20.0
DIAL_PATIENCE = 60.0

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Steps:
    def __init__(self, spec: Spec, gang: Gang, tree: Tree) -> None:
        self._spec, self._gang, self._tree = spec, gang, tree
        self._spares: dict[int, asyncio.Queue[Connection]] = {rank: asyncio.Queue() for rank in range(1, gang.size)}
        self._running: set[asyncio.Task[None]] = set()

    async def listen(self) -> None:
        if self._spares:
            host = self._gang.address if self._gang.address.startswith("127.") else None
            with failing("bad_node", "cannot listen for the other ranks"):
                await asyncio.start_server(self._admit, host, self._gang.port, limit=control.LONGEST_LINE)

    async def assemble(self) -> None:
        """Wait for every rank, as a script expects to begin with all of its nodes."""
        for spares in self._spares.values():
            spares.put_nowait(await spares.get())

    async def follow(self) -> None:
        """All that a rank other than 0 does. Returns when the script has ended."""
        connection = await self._join()
        with suppress(OSError):
            while True:
                self._keep(self._run_tasks(await control.receive(connection[0]), connection))
                connection = await self._dial()

    async def finish(self) -> None:
        """Let the last words of ended tasks reach rank 0."""
        if self._running:
            await asyncio.wait(self._running, timeout=HANDSHAKE_TIMEOUT)

    async def serve(self, step: Message, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Run a step for `srun`. Its `tasks` has a list for each rank, of each task's own variables."""
        if self._gang.rank:
            return
        parts: list[Connection] = []
        try:
            for rank, tasks in zip(range(self._gang.size), step["tasks"], strict=True):
                if tasks:
                    parts.append(await self._start_part(rank, step | {"tasks": tasks}))
            self._keep(self._pass_signals(reader, [part for _, part in parts]))
            await asyncio.gather(*(_copy_lines(part, writer) for part, _ in parts))
        finally:
            for _, part in parts:
                part.close()

    async def _start_part(self, rank: int, step: Message) -> Connection:
        if rank:
            async with asyncio.timeout(DIAL_PATIENCE):
                reader, writer = await self._spares[rank].get()
            writer.write(control.encode(step))
            return reader, writer
        ours, theirs = [
            await asyncio.open_connection(sock=end, limit=control.LONGEST_LINE) for end in socket.socketpair()
        ]
        self._keep(self._run_tasks(step, theirs))
        return ours

    async def _run_tasks(self, step: Message, connection: Connection) -> None:
        await Tasks(self._spec, self._tree, connection[1]).run(step, connection[0])

    async def _pass_signals(self, srun: asyncio.StreamReader, parts: list[asyncio.StreamWriter]) -> None:
        with suppress(OSError):
            while True:
                number = (await control.receive(srun))["signal"]
                stopping = self._tree.signalled and not self._gang.script_only
                for part in parts:
                    part.write(control.encode({"signal": number, "stopping": stopping}))
        for part in parts:
            part.close()

    def _keep(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            self._spares[(await self._greet(reader, writer))].put_nowait((reader, writer))
        except (OSError, KeyError, TypeError):
            writer.close()

    async def _join(self) -> Connection:
        deadline = time.monotonic() + DIAL_PATIENCE
        while True:
            try:
                return await self._dial()
            except OSError as error:
                if time.monotonic() > deadline:
                    where = f"{self._gang.address}:{self._gang.port}"
                    raise StartError("bad_node", f"cannot reach rank 0 at {where}: {error}") from error
            await asyncio.sleep(0.5)

    async def _dial(self) -> Connection:
        async with asyncio.timeout(HANDSHAKE_TIMEOUT):
            reader, writer = await asyncio.open_connection(
                self._gang.address, self._gang.port, limit=control.LONGEST_LINE
            )
        if await self._greet(reader, writer) != 0:
            raise ConnectionError("it is not rank 0")
        return reader, writer

    async def _greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> int:
        """The other end's rank, once it has proved it."""

        def proof(rank: object, challenge: object) -> str:
            return hmac.new(self._gang.secret.encode(), f"{rank} {challenge}".encode(), "sha256").hexdigest()

        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        challenge = os.urandom(16).hex()
        async with asyncio.timeout(HANDSHAKE_TIMEOUT):
            writer.write(control.encode({"challenge": challenge}))
            theirs = (await control.receive(reader)).get("challenge")
            writer.write(control.encode({"rank": self._gang.rank, "proof": proof(self._gang.rank, theirs)}))
            answer = await control.receive(reader)
        if not hmac.compare_digest(ascii(answer.get("proof")), ascii(proof(answer.get("rank"), challenge))):
            raise ConnectionError("it does not know the attempt's secret")
        return int(answer["rank"])


async def _copy_lines(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while (line := await reader.readline()).endswith(b"\n"):
            writer.write(line)
            await writer.drain()
