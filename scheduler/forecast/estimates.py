"""From several futures to a range of start times for each waiting job."""

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median_high

from msgspec import Struct
from msgspec.structs import replace

from budgets.units import MINUTE, WEEK
from scheduler.engine import Backlog, Job, Policy, Snapshot
from scheduler.engine.model import NEVER
from scheduler.forecast.futures import Future, steps
from scheduler.forecast.history import History

HORIZON = 2 * WEEK
FUTURES = 5
SECONDS = 10
SHORTEST_STEP = 5 * MINUTE
GROWTH = 0.2
WIDENING = 1.5


class Range(Struct, frozen=True, array_like=True):
    earliest: int
    expected: int
    latest: int


class Estimates(Struct, frozen=True):
    starts: Mapping[int, Range]
    """By job, for those that started in most futures."""
    reach: int
    """The time up to which the futures were followed."""


def estimate(
    snapshot: Snapshot, policy: Policy, history: History, seconds: float, clock: Callable[[], float] = time.monotonic
) -> Estimates:
    """Follow the futures side by side until every job has started, or for about `seconds` of real time."""
    deadline, now = clock() + seconds, history.now
    futures = [Future(snapshot, policy, history, seed) for seed in range(FUTURES)]
    reach = now
    for step in steps(now, HORIZON, SHORTEST_STEP, GROWTH):
        for future in futures:
            if len(future.starts) < len(snapshot.waiting):
                future.advance(step)
        reach = step.start
        if clock() > deadline:
            break
    starts = {job.id: [future.starts.get(job.id, NEVER) for future in futures] for job in snapshot.waiting}
    global RAW
    RAW = starts
    return Estimates({id: _range(own, now, reach) for id, own in starts.items() if median_high(own) < NEVER}, reach)


def _range(starts: Sequence[int], now: int, reach: int) -> Range:
    waits = [min(start, reach) - now for start in starts]
    return Range(now + round(min(waits) / WIDENING), now + median_high(waits), now + round(max(waits) * WIDENING))


def try_out(
    jobs: Sequence[Job], snapshot: Snapshot, policy: Policy, history: History, seconds: float
) -> tuple[list[Range | None], int]:
    """When each job would start if it alone were added, and the time up to which that was followed.

    There is time for only one coarse future for each, but all draw the same luck. A claim ends the search.
    """
    deadline, now = time.monotonic() + seconds, history.now
    futures = [Future(replace(snapshot, waiting=Backlog([*snapshot.waiting, job])), policy, history, 0) for job in jobs]
    found: list[Range | None] = [None] * len(jobs)
    reach = now
    for step in steps(now, HORIZON, SHORTEST_STEP, 1.0):
        for index, (job, future) in enumerate(zip(jobs, futures, strict=True)):
            if found[index] is None:
                future.advance(step)
                found[index] = _outcome(job, future, now, step.start)
        reach = step.start
        if all(found) or time.monotonic() > deadline:
            break
    return found, reach


def _outcome(job: Job, future: Future, now: int, at: int) -> Range | None:
    start = future.starts.get(job.id) or next((claim.at for claim in future.memory.claims if claim.job == job.id), None)
    if start is None:
        return None
    if at == now:
        return Range(now, start, start)
    return Range(now + (start - now) // 4, start, now + (start - now) * 3)
