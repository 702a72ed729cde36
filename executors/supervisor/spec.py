"""What a supervisor is asked to run. It holds the job's secrets, so it travels in memory and is never stored."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Spec:
    folder: str
    events: str  # A FIFO on which the executor hears that the status has changed.
    command: list[str]
    env: dict[str, str]
    workdir: str
    output: str
    log_limit: int
    uid: int | None  # None: stay who we are.
    groups: list[int]  # The primary one first.
    cgroups: list[str]
    kill_timeout: float
