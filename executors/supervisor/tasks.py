"""One node's part of an `srun` step: starts its tasks, and sends back their output and exit codes."""

import asyncio
import os
import signal
from base64 import b64encode
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from executors.supervisor import control
from executors.supervisor.console import Pipe
from executors.supervisor.control import Message
from executors.supervisor.spawn import StartError, spawn
from executors.supervisor.spec import Spec
from executors.supervisor.tree import Tree, descendants, send


class Tasks:
    def __init__(self, spec: Spec, tree: Tree, writer: asyncio.StreamWriter) -> None:
        self._spec, self._tree, self._writer = spec, tree, writer
        self._pids: set[int] = set()
        self._signals: list[int] = []

    async def run(self, step: Message, reader: asyncio.StreamReader) -> None:
        signals = asyncio.create_task(self._take_signals(reader))
        with closing(self._writer), suppress(OSError):
            await asyncio.gather(*(self._run_task(step, env) for env in step["tasks"]))
            signals.cancel()
            self._writer.transport.set_write_buffer_limits(0)
            await self._writer.drain()

    async def _run_task(self, step: Message, task_env: dict[str, str]) -> None:
        assert self._spec.gang
        task, code = int(task_env["SLURM_PROCID"]), 127
        env = step["env"] | self._spec.gang.local_env | task_env
        env["PATH"] = f"{self._spec.gang.stand_ins}:{env.get('PATH', os.defpath)}"
        spec = replace(self._spec, command=step["command"], env=env, workdir=step["workdir"], output="")
        out, err = (_Relayed(partial(self._send_output, task, stream), self._writer) for stream in (1, 2))
        try:
            child = await spawn(spec, self._tree, (0, out.stdio[1], err.stdio[1]))
            self._pids.add(child.pid)
            for number in self._signals:  # These came while it was starting.
                _signal_tasks({child.pid}, number)
            out.start()
            err.start()
            code = await child.exit
            self._pids.discard(child.pid)
            if self._tree.signalled:  # It may have been a wrapper, whose child is still saving.
                await self._tree.group_gone(child.pid)
        except StartError as error:
            self._send_output(task, 2, f"srun: {error}\n".encode())
        for pipe in (out, err):
            await pipe.finish(code)
        self._writer.write(control.encode({"task": task, "exit": code}))

    def _send_output(self, task: int, stream: int, data: bytes) -> None:
        self._writer.write(control.encode({"task": task, "stream": stream, "data": b64encode(data).decode()}))

    async def _take_signals(self, reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while True:
                message = await control.receive(reader)
                (self._tree.signal_once if message["stopping"] else self._signal)(message["signal"])
        if not self._tree.signalled:  # `srun` has gone.
            self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        self._signals.append(number)
        _signal_tasks(self._pids, number)


def _signal_tasks(leaders: set[int], number: int) -> None:
    """By process group, which no fork can slip past; then those that have left their task's group."""
    strays = []
    for pid in descendants(leaders):
        with suppress(ProcessLookupError):
            strays += [] if os.getpgid(pid) in leaders else [pid]
    send([*(-leader for leader in leaders), *strays], number)


class _Relayed(Pipe):
    """A task that prints faster than the network carries it has to wait."""

    def __init__(self, keep: Callable[[bytes], None], writer: asyncio.StreamWriter) -> None:
        super().__init__(keep)
        self._writer = writer

    async def _flush(self) -> None:
        with suppress(OSError):
            await self._writer.drain()
