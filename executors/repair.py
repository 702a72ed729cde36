"""Runs the site's repair steps: each order once, through any restart or reboot, and then a health check."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from executors.gpus.command import Result
from executors.gpus.stored import load, save
from executors.protocol import Finding, Name, RepairOrder, RepairReport, RepairState

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
KILL_AFTER = 10  # Seconds from SIGTERM to SIGKILL, for a step that is out of time.
REMEMBERED = 100  # Order ids.

# The step leaves its exit status in a file, where an executor that has restarted meanwhile can find it.
_WRAPPER = 'timeout "$@" >output 2>&1; echo $? >"$0.new"; mv "$0.new" "$0"'

Seconds = Annotated[float, Meta(gt=0, le=86400)]


class Script(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: Name
    command: Annotated[str, Meta(min_length=1)] | Annotated[list[str], Meta(min_length=1)]
    timeout: Seconds = 60

    def arguments(self, node: str) -> list[str]:
        words = ["/bin/sh", "-c", self.command] if isinstance(self.command, str) else self.command
        return [word.replace("{node}", node) for word in words]


class Step(Script, frozen=True, kw_only=True, forbid_unknown_fields=True):
    timeout: Seconds = 600
    reboots: bool = False  # It has worked only once the machine has booted again.
    settle: Annotated[float, Meta(ge=0, le=86400)] = 0  # How long the health check may go on failing after it.


class Record(Struct, frozen=True, kw_only=True):
    report: RepairReport
    step: str
    boot: str
    started_at: float
    seen: list[int]
    tolerated: list[str] = []
    version: int = 1


def boot_id() -> str:
    return BOOT_ID.read_text().strip()


def script_environment(node: str) -> dict[str, str]:
    """Nothing else is passed on: the executor's own environment may hold its token."""
    return {name: os.environ[name] for name in ("PATH", "LANG", "HOME") if name in os.environ} | {"FAIRHOUR_NODE": node}


class Repairer:
    def __init__(
        self,
        node: str,
        steps: Sequence[Step],
        folder: Path,
        examine: Callable[[], list[Finding]],
        wake: Callable[[], None],
        closed: threading.Event,
    ) -> None:
        self._node, self._steps, self._folder = node, {step.name: step for step in steps}, folder
        self._examine, self._wake, self._closed = examine, wake, closed
        self._file, self._status = folder / "repair.json", folder / "status"
        self._record = load(self._file, Record)
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def report(self) -> RepairReport | None:
        return self._record.report if self._record else None

    def begin(self, order: RepairOrder) -> None:
        """An order that arrives during another is repeated by the portal, so it can wait."""
        last = self._record
        if last and (order.id in last.seen or last.report.state == RepairState.RUNNING):
            return
        record = self._record = Record(
            report=RepairReport(id=order.id, state=RepairState.RUNNING),
            step=order.step,
            boot=boot_id(),
            started_at=time.time(),
            seen=[*(last.seen if last else []), order.id][-REMEMBERED:],
            tolerated=order.tolerated,
        )
        try:
            self._status.unlink(missing_ok=True)
            save(self._file, record)  # First, or a reboot would run it again, and again.
            if step := self._steps.get(order.step):
                self._spawn(step)
        except OSError as error:
            self._finish(record, f"Cannot start {order.step}: {error}")
        self.resume()

    def resume(self) -> None:
        if self._record and self._record.report.state == RepairState.RUNNING:
            threading.Thread(target=self._follow, args=[self._record], name="repair", daemon=True).start()

    def _spawn(self, step: Step) -> None:
        limits = ["-k", str(KILL_AFTER), str(step.timeout)]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WRAPPER, self._status.name, *limits, *step.arguments(self._node)],
            cwd=self._folder,
            env=script_environment(self._node),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _follow(self, record: Record) -> None:
        step = self._steps.get(record.step)
        try:
            if step is None:
                failure = f"This node's configuration has no repair step named {record.step!r}"
            else:
                failure = self._await_step(record, step) or self._await_health(record, step)
        except OSError as error:
            failure = f"Lost track of {record.step}: {error}"
        if not self._closed.is_set():
            self._finish(record, failure)

    def _await_step(self, record: Record, step: Step) -> str:
        """Why the step failed, or nothing."""
        if record.boot != boot_id():
            return ""
        deadline = record.started_at + step.timeout
        while not self._status.exists():
            if time.time() > deadline + 2 * KILL_AFTER or self._closed.wait(0.05):
                return f"{step.name} did not finish in {step.timeout:g} s"
        if self._process:
            self._process.wait()
        status = int(self._status.read_text().strip() or 1)
        if status in (124, 137) and time.time() >= deadline:
            return f"{step.name} did not finish in {step.timeout:g} s"
        shut_down = step.reboots and status > 128  # The reboot that it began has killed it.
        if status and not shut_down:
            return f"{step.name} exited with status {status}: {self._last_words()}".removesuffix(": ")
        if step.reboots:
            self._closed.wait(deadline - time.time())
            return f"{step.name} did not reboot the node in {step.timeout:g} s"
        return ""

    def _await_health(self, record: Record, step: Step) -> str:
        deadline = time.monotonic() + step.settle
        while findings := [finding for finding in self._examine() if finding.code not in record.tolerated]:
            if time.monotonic() >= deadline or self._closed.wait(min(5, step.settle / 10)):
                return f"Still unhealthy after {step.name}: " + "; ".join(
                    f"{finding.code}: {finding.detail}" for finding in findings
                )
        return ""

    def _last_words(self) -> str:
        with (self._folder / "output").open("rb") as output:
            output.seek(max(0, output.seek(0, os.SEEK_END) - 1000))
            return Result(None, output.read()).last_words

    def _finish(self, record: Record, failure: str) -> None:
        state = RepairState.FAILED if failure else RepairState.HEALTHY
        record = replace(record, report=RepairReport(id=record.report.id, state=state, detail=failure[:1000]))
        try:
            save(self._file, record)
        except OSError as error:
            record = replace(record, report=replace(record.report, detail=f"{failure[:900]} (not saved: {error})"))
        self._record = record
        self._wake()
