"""Checks that run on a timer. Each is a child process, since even asking for free space hangs on a dead mount."""

from collections.abc import Callable
from dataclasses import dataclass

from executors.gpus import Fault
from executors.gpus.command import Command, Result
from executors.repair import Script, script_environment

DISK_TIMEOUT = 60


@dataclass(frozen=True)
class Check:
    subject: str
    command: Command
    judge: Callable[[Result], Fault | None]

    def run(self) -> Fault | None:
        try:
            result = self.command.run()
        except OSError as error:
            return Fault("probe_failed", self.subject, f"Cannot run the check of {self.subject}: {error}")
        if result.status is None:
            return Fault("probe_hung", self.subject, f"{self.subject} did not answer in {self.command.timeout:g} s")
        return self.judge(result)


def site_check(script: Script, node: str) -> Check:
    code = f"check:{script.name}"

    def judge(result: Result) -> Fault | None:
        return Fault(code, code, result.last_words or f"Exit status {result.status}") if result.status else None

    return Check(code, Command(script.arguments(node), script.timeout, script_environment(node)), judge)


def disk_check(path: str, min_free_mb: int) -> Check:
    def judge(result: Result) -> Fault | None:
        if result.status:
            return Fault("probe_failed", path, result.last_words)
        free_blocks, block_size, inodes, free_inodes = map(int, result.output.split()[-4:])
        if (free_mb := free_blocks * block_size >> 20) < min_free_mb:
            return Fault("disk_full", path, f"{path} has {free_mb} MiB free, under the {min_free_mb} MiB required")
        if inodes and not free_inodes:
            return Fault("disk_full", path, f"{path} has no free inodes")
        return None

    return Check(path, Command(["stat", "-f", "-c", "%a %S %c %d", "--", path], DISK_TIMEOUT), judge)
