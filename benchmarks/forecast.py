"""How good the forecasts are: replay a workload, forecast at moments along the way, and compare with what happened.

    python -m benchmarks.forecast ../shared/workloads/venus-busy

A forecast is given only what was known at its moment. The yardstick is the median wait of the jobs of the same size
that started in the day before. Exits with 1 unless 80% of starts are in range, at half the yardstick's median error.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from budgets.units import DAY, HOUR, format_duration
from scheduler.engine import Backlog, Plan, Policy, Snapshot, plan
from scheduler.forecast.estimates import SECONDS, Range, estimate
from scheduler.forecast.history import History, Past
from scheduler.simulation.files import read_workload
from scheduler.simulation.metrics import WARM_UP
from scheduler.simulation.replay import replay
from scheduler.simulation.workload import Outcome, Run, Workload

EVERY = 17 * HOUR  # So that the moments fall at all times of day.

Runs = dict[int, list[Run]]


@dataclass(frozen=True)
class Sample:
    """One waiting job at one moment."""

    now: int
    start: int
    yardsticks: tuple[float, float]
    forecast: Range | None
    firm: bool


def record(workload: Workload, every: int = EVERY) -> tuple[dict[int, Snapshot], Runs]:
    """The cluster as it stood at each moment, and what then happened."""
    moments = list(range(WARM_UP, max(each.job.submitted_at for each in workload.submissions), every))
    snapshots, runs = {}, defaultdict(list)

    def planner(snapshot: Snapshot, policy: Policy, now: int) -> Plan:
        decided = plan(snapshot, policy, now)
        if moments and now >= moments[0] and not decided.starts:
            del moments[0]
            frozen = {"waiting": Backlog(snapshot.waiting), "usage": snapshot.usage.copy(), "memory": decided.memory}
            snapshots[now] = replace(snapshot, **frozen)
        return decided

    for run in replay(workload, planner=planner).runs:
        runs[run.job].append(run)
    return snapshots, dict(runs)


def known(workload: Workload, runs: Runs, now: int) -> Iterator[Past]:
    for job in (each.job for each in workload.submissions if each.job.submitted_at <= now):
        worked = sum(min(run.end, now) - run.start for run in runs[job.id] if run.start < now)
        yield Past(job, worked, any(run.end <= now and run.outcome is Outcome.FINISHED for run in runs[job.id]))


def recent_waits(workload: Workload, runs: Runs, now: int) -> dict[int, float]:
    """By size. A size that has not started in a day is given its median since the beginning."""
    ever, lately = defaultdict(list), defaultdict(list)
    for job in (each.job for each in workload.submissions):
        since = job.submitted_at
        for run in (run for run in runs[job.id] if run.start <= now):
            ever[job.shape.gpus].append(run.start - since)
            if run.start > now - DAY:
                lately[job.shape.gpus].append(run.start - since)
            since = run.end
    return {gpus: median(waits) for gpus, waits in (ever | lately).items()}


def sample(workload: Workload, runs: Runs, snapshot: Snapshot, now: int) -> Iterator[Sample]:
    policy, usual = Policy(), recent_waits(workload, runs, now)
    estimates = estimate(snapshot, policy, History(known(workload, runs, now), now), SECONDS, time.process_time)
    claims = {
        claim.job: Range(now, claim.at, max(claim.at, now) + policy.default_grace) for claim in snapshot.memory.claims
    }
    for job in snapshot.waiting:
        start = min(run.start for run in runs[job.id] if run.start > now)
        guesses = max(now, job.queued_at + usual.get(job.shape.gpus, 0)), now + usual.get(job.shape.gpus, 0)
        yield Sample(now, start, guesses, claims.get(job.id) or estimates.starts.get(job.id), job.id in claims)


def report(samples: list[Sample]) -> bool:
    firm = [each.start <= each.forecast.latest for each in samples if each.firm and each.forecast]
    ranged = [(each, each.forecast) for each in samples if each.forecast and not each.firm]
    inside = sum(given.earliest <= each.start <= given.latest for each, given in ranged) / len(ranged)
    error = median(abs(given.expected - each.start) for each, given in ranged)
    # The usual wait is read both as the whole wait and as what is left of it, and the better reading counts.
    yardstick = min(median(abs(each.yardsticks[reading] - each.start) for each, _ in ranged) for reading in (0, 1))
    wait, width = median(each.start - each.now for each, _ in ranged), median(r.latest - r.earliest for _, r in ranged)
    print(f"{len(samples):,} waiting jobs at {len({each.now for each in samples})} moments")
    print(f"no estimate: {sum(not each.forecast for each in samples):,}")
    print(f"a firm time: {len(firm):,}, of which {sum(firm):,} started by it")
    print(f"a range: {len(ranged):,}, of which {inside:.1%} started in it")
    print(f"  median wait left {format_duration(wait, 2)}, median width {format_duration(width, 2)}")
    print(
        f"  median error {format_duration(error, 2)}, the yardstick's {format_duration(yardstick, 2)}: {error / yardstick:.2f}"
    )
    return inside >= 0.8 and error <= yardstick / 2


if __name__ == "__main__":
    workload = read_workload(Path(sys.argv[1]))
    snapshots, runs = record(workload)
    sys.exit(not report([each for now, seen in snapshots.items() for each in sample(workload, runs, seen, now)]))
