"""The Django side of `benchmarks.scale`: a full cluster with a long queue, and what things cost there."""

import json
import random
import resource
import statistics
import time
from collections.abc import Callable

from django.db import connection
from django.test import Client
from django.utils import timezone

from budgets import shares, tree
from budgets.models import User
from executors import protocol
from portal.launcher import local
from scheduler import clusters, credentials, sync, transitions
from scheduler.cycle.run import run_cycle
from scheduler.models import Attempt, CycleState, Executor, Job, Node, Rank, RankPhase

NODES, WAITING, PROGRAMS, PROJECTS, USERS = 128, 10_000, 4, 4, 100
SHAPES = [(1, 1)] * 8 + [(1, 2), (1, 4), (1, 8), (1, 8), (2, 8), (4, 8)]
GPUS = [protocol.Gpu(index=index, uuid=f"GPU-{index}", model="H100") for index in range(8)]


def fill(scale: int) -> None:
    admin, dice = User.objects.create(username="admin", is_superuser=True), random.Random(1)
    cluster = clusters.create_cluster(admin, "main")
    programs = [tree.create_budget(admin, f"program-{n}", None) for n in range(PROGRAMS)]
    shares.allocate(admin, cluster, None, {each.name: 100 / PROGRAMS for each in programs}, "equal")
    projects = []
    for program in programs:
        projects += (made := [tree.create_budget(admin, f"project-{n}", program) for n in range(PROJECTS)])
        shares.allocate(admin, cluster, program, {each.name: 100 / PROJECTS for each in made}, "equal")
    users = User.objects.bulk_create(User(username=f"user-{n}") for n in range(USERS))
    for n in range(NODES * scale):
        credentials.issue_credential(admin, cluster, f"n{n}")
        sync.sync(Executor.objects.get(name=f"n{n}"), _report(f"n{n}"))

    def enqueue(count: int) -> None:
        jobs = []
        for _ in range(count):
            (nodes, gpus), owner = dice.choice(SHAPES), dice.randrange(USERS)
            terms = {"nodes": nodes, "gpus": gpus, "min_runtime": dice.choice((1, 2, 4, 8)) * 3600, "grace": 60}
            project = projects[owner % len(projects)]
            jobs.append(Job(cluster=cluster, project=project, user=users[owner], command=["true"], **terms))
        Job.objects.bulk_create(jobs, batch_size=1000)

    enqueue(WAITING * scale)
    _cycle()
    enqueue(Attempt.objects.count())
    now = timezone.now()
    Rank.objects.update(phase=RankPhase.RUNNING, started_at=now, port=1)
    for attempt in Attempt.objects.select_related("job"):
        transitions.advance(attempt, now)
    connection.cursor().execute("ANALYZE")


def measure() -> None:
    first = _cycle()
    cycles = []
    for attempt in Attempt.objects.filter(ended_at=None).select_related("job")[:7]:
        attempt.ranks.update(phase=RankPhase.EXITED, ended_at=timezone.now(), ending="finished")
        transitions.advance(attempt, timezone.now())
        Job.objects.create(**{name: getattr(attempt.job, name) for name in _COPIED})
        cycles.append(_cycle())
    figures = {
        "GPUs": 8.0 * Node.objects.count(),
        "jobs waiting": Job.objects.filter(state="queued").count(),
        "a worker's first cycle, s": first[0],
        "a cycle, s": statistics.median(wall for wall, _ in cycles),
        "a cycle, the worker's CPU s": statistics.median(cpu for _, cpu in cycles),
        "the worker's peak memory, GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }
    executor = Executor.objects.get(name="n1")
    alive = Rank.objects.filter(node__name="n1", phase=RankPhase.RUNNING)
    ranks = [protocol.RankReport(attempt=r.attempt_id, rank=r.index, phase=protocol.Phase.RUNNING) for r in alive]
    figures["one executor's sync, s"] = _median(lambda: sync.sync(executor, _report("n1", ranks)), 21)
    browser = Client(headers={"host": "localhost"})
    browser.force_login(local.admin())
    for page in ("/jobs/", "/jobs/queue/", f"/jobs/{Job.objects.latest('pk').pk}/", "/nodes/", "/budgets/"):
        assert browser.get(page).status_code == 200, page
        figures[f"GET {page.strip('0123456789/') or page}{'/ID' * page[-2].isdigit()}, s"] = _median(
            lambda page=page: browser.get(page), 3
        )
    print(json.dumps(figures))


_COPIED = ("cluster", "project", "user", "command", "nodes", "gpus", "min_runtime", "grace")


def _cycle() -> tuple[float, float]:
    Node.objects.update(seen_at=timezone.now())
    cluster_id, wall, cpu = CycleState.objects.get().pk, time.perf_counter(), time.process_time()
    assert run_cycle(cluster_id)
    return time.perf_counter() - wall, time.process_time() - cpu


def _median(work: Callable[..., object], times: int) -> float:
    def timed() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(timed() for _ in range(times))


def _report(name: str, ranks: list[protocol.RankReport] | None = None) -> protocol.Report:
    return protocol.Report(
        version=protocol.VERSION,
        boot_id="boot",
        sequence=time.time_ns(),
        sent_at=time.time(),
        backend="process",
        abilities=list(protocol.Ability),
        nodes=[protocol.NodeReport(name=name, gpus=GPUS, cpus=64, memory_mb=512_000)],
        ranks=ranks or [],
    )
