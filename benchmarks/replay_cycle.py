"""The engine's part of one live cycle on a full cluster, and of one with ten times the nodes, projects and jobs.

    python -m benchmarks.replay_cycle

Each figure is the least CPU time of several cycles, and covers filing the queue, planning, and every job's reason.
"""

import gc
import random
import time

from msgspec.structs import replace

from budgets.units import DAY, HOUR, MINUTE
from scheduler.engine import Attempt, Backlog, Budget, Gpu, Job, Node, Policy, Shape, Snapshot, plan

SHAPES = [Shape(1, 1)] * 10 + [Shape(1, 2), Shape(1, 4), Shape(1, 8), Shape(1, 8), Shape(2, 8), Shape(4, 8)]
MINIMUMS = [0, 15 * MINUTE, HOUR, HOUR, 4 * HOUR, 8 * HOUR]
NOW = 100 * DAY


def cluster(scale: int) -> tuple[Snapshot, list[Job]]:
    """128 nodes, 20 projects of 8 members and 10,000 waiting jobs, times `scale`; every GPU is taken."""
    chance = random.Random(1)
    gpus = tuple(Gpu(index, "H100") for index in range(8))
    nodes = [Node(f"n{n:04}", gpus, 128, 1 << 20, {"rack": str(n // 32)}) for n in range(128 * scale)]
    programs = [Budget(-n, None, f"p{n}", 25 / scale) for n in range(1, 4 * scale + 1)]
    projects = [Budget(5 * -p.id + n, p.id, f"{p.path}/{n}", 20) for p in programs for n in range(5)]
    snapshot = Snapshot(nodes, programs + projects)
    for project in projects:
        snapshot.usage.add(project.id, f"{project.id}-0", NOW - 7 * DAY, NOW - 3 * HOUR, chance.uniform(20, 80))

    def job(number: int, at: int) -> Job:
        project = chance.choice(projects).id
        user = f"{project}-{chance.randrange(8)}"
        return Job(number, project, user, chance.choice(SHAPES), chance.choice(MINIMUMS), at, at)

    before = NOW - 3 * HOUR
    first = Backlog(job(-number, before) for number in range(1, 1000 * scale))
    attempts = []
    for start in plan(replace(snapshot, waiting=first), Policy(), before).starts:
        attempts.append(
            Attempt(-start.job, first.remove(start.job), start.placement, before, start.protected_until, start.rate)
        )
    return replace(snapshot, attempts=attempts), [job(number, NOW - number % DAY) for number in range(10_000 * scale)]


def cycle_seconds(scale: int) -> tuple[float, float]:
    """The first cycle, which grants every claim, and the least of those after it."""
    snapshot, waiting = cluster(scale)
    times = []
    for second in range(0, 30, 5):
        gc.collect()
        began = time.process_time()
        decided = plan(replace(snapshot, waiting=Backlog(waiting)), Policy(), NOW + second)
        decided.explain()
        times.append(time.process_time() - began)
        stopped = {stop.attempt for stop in decided.stops}
        attempts = [replace(each, stopping=each.stopping or each.id in stopped) for each in snapshot.attempts]
        snapshot = replace(snapshot, attempts=attempts, memory=decided.memory)
    return times[0], min(times[1:])


if __name__ == "__main__":
    (small_first, small), (large_first, large) = cycle_seconds(1), cycle_seconds(10)
    print(f"128 nodes, 10,000 waiting:    {small * 1000:6.0f} ms; {small_first * 1000:.0f} ms when all arrive at once")
    print(f"1,280 nodes, 100,000 waiting: {large * 1000:6.0f} ms; {large_first * 1000:.0f} ms when all arrive at once")
    print(f"ten times the size costs {large / small:.1f} times as much")
