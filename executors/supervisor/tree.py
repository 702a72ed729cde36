"""Every process of a rank. The supervisor is their subreaper, so no double fork or `setsid` takes one out of reach."""

import asyncio
import ctypes
import os
import signal
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None, use_errno=True).prctl


def _stat(pid: int, field: int) -> int | None:
    """A field of /proc/PID/stat, numbered as in proc(5)."""
    try:
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[field - 3])
    except (OSError, IndexError):
        return None


def _name(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    except OSError:
        return ""


def birth(pid: int) -> int | None:
    """When a process began, in ticks since the boot. With its pid, that names it for good."""
    return _stat(pid, 22)


def descendants(roots: Iterable[int]) -> list[int]:
    """Parents come before their children."""
    children = defaultdict(list)
    for process in Path("/proc").iterdir():
        if process.name.isdigit():
            children[_stat(int(process.name), 4)].append(int(process.name))
    found = [child for root in roots for child in children.pop(root, [])]
    for pid in found:
        found += children.pop(pid, [])
    return found


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


class Tree:
    def __init__(self, wrappers: Container[str] = ()) -> None:
        """`wrappers` names processes that stand between us and the job, and would die of its signal or double it."""
        if _prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
            raise OSError(ctypes.get_errno(), "cannot become a subreaper")
        self._exits: dict[int, asyncio.Future[int]] = {}
        self._wrappers = wrappers
        self.signalled = False
        self.empty = asyncio.Event()
        self.empty.set()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def watch(self, pid: int) -> asyncio.Future[int]:
        """The exit code of a child that has just been forked: 128 + N after signal N."""
        self.empty.clear()
        self._exits[pid] = asyncio.get_running_loop().create_future()
        return self._exits[pid]

    def signal_once(self, number: int, only: Iterable[int] | None = None) -> None:
        if not self.signalled:
            self.signalled = True
            send((self.job() or self._all()) if only is None else only, number)

    def job(self) -> list[int]:
        return [pid for pid in self._all() if not self._wrappers or _name(pid) not in self._wrappers]

    async def group_gone(self, leader: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            while True:
                os.killpg(leader, 0)
                await asyncio.sleep(0.05)

    async def kill(self, patience: float) -> bool:
        """Say whether all were gone in time. Sweeps again and again, because one may fork between two signals."""
        pause = 0.01
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not self.empty.is_set():
                    send(self._all(), signal.SIGKILL)
                    with suppress(TimeoutError):
                        async with asyncio.timeout(pause := min(1, pause * 2)):
                            await self.empty.wait()
        return self.empty.is_set()

    def _all(self) -> list[int]:
        return [] if self.empty.is_set() else descendants([os.getpid()])

    def _reap(self) -> None:
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                code = os.waitstatus_to_exitcode(child[1])
                if (future := self._exits.pop(child[0], None)) and not future.done():
                    future.set_result(code if code >= 0 else 128 - code)
        except ChildProcessError:
            self.empty.set()
