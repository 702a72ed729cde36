"""One rank's folder, read back as a report."""

import shutil
import signal
import time
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from executors.backends.base import Key
from executors.backends.process import cgroups
from executors.backends.process.supervisors import boot_id, strays
from executors.protocol import Cause, Phase, RankReport
from executors.supervisor import status, tree

KILL_TIMEOUT = 60.0  # Freeing hundreds of gigabytes of pinned memory takes a while.


class Rank:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.key = Key(*map(int, folder.name.split(".")))
        self.facts: dict[str, Any] = {}
        self.report = RankReport(attempt=self.key.attempt, rank=self.key.rank, phase=Phase.STARTING)
        self._abandoned_at: float | None = None

    def refresh(self) -> None:
        if self.report.phase is Phase.EXITED:
            return
        self.facts, supervised = status.read(self.folder)
        facts = self.facts
        if "started_at" in facts:
            self._set(phase=Phase.RUNNING, started_at=facts["started_at"], address=facts["address"], port=facts["port"])
        if "ended_at" in facts:
            self._ended()
        elif not supervised:
            self._abandoned()
        elif facts.get("stuck"):
            self._set(phase=Phase.STUCK, detail="its processes outlived SIGKILL")

    def remove(self) -> None:
        cgroups.remove(self.facts.get("cgroups", []))
        for folder in filter(None, [self.facts.get("stand_ins"), self.folder]):
            shutil.rmtree(folder, ignore_errors=True)

    def _ended(self) -> None:
        facts = self.facts
        cause, detail = Cause(facts["cause"]), facts.get("detail", "")
        if facts.get("exit_code") and cause is Cause.EXIT and cgroups.ran_out_of_memory(facts["cgroups"]):
            cause, detail = Cause.OUT_OF_MEMORY, f"it needed more than its {facts['memory_mb']} MB of memory"
        self._set(
            phase=Phase.EXITED,
            ended_at=facts["ended_at"],
            cause=cause,
            exit_code=facts.get("exit_code"),
            signalled=facts["signalled"],
            detail=detail,
        )

    def _abandoned(self) -> None:
        """Nobody can learn its exit code now. Its GPUs are free only once the last of its processes is gone."""
        self._abandoned_at = self._abandoned_at or time.monotonic()
        if left := strays(self.facts) | cgroups.members(self.facts.get("cgroups", [])):
            tree.send(left, signal.SIGKILL)
            if time.monotonic() > self._abandoned_at + KILL_TIMEOUT:
                self._set(phase=Phase.STUCK, detail="its processes outlived SIGKILL")
            return
        rebooted = self.facts.get("boot") != boot_id()
        detail = "its node restarted" if rebooted else self.facts.get("detail", "its supervisor was killed")
        self._set(phase=Phase.EXITED, ended_at=time.time(), cause=Cause.LOST, detail=detail)

    def _set(self, **changes: Any) -> None:
        self.report = replace(self.report, **changes)
