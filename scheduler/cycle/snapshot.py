"""A cluster as the engine sees it."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Min

from budgets import shares
from budgets.locks import cluster_transaction
from budgets.models import Budget, Cluster
from scheduler import engine
from scheduler.cycle.backlog import read_backlog
from scheduler.cycle.usage import usage_book
from scheduler.cycle.values import JOB_COLUMNS, engine_job, engine_node
from scheduler.models import Attempt, CycleState, Drain, Job, Node, NodeState, Rank
from scheduler.ops import maintenance

QUIET_AFTER = timedelta(seconds=60)  # A node this silent gets no new work, although it is not yet down.


@dataclass
class View:
    snapshot: engine.Snapshot
    reasons: Mapping[int, str]  # As stored, by job id.
    unplannable: list[int] = field(default_factory=list)


def read_snapshot(state: CycleState, now: datetime, *, exact: bool = True) -> View:
    """Unless `exact`, it takes no lock, and so can never delay a cycle, and its backlog is the caller's own."""
    cluster = state.cluster
    # An attempt that ends between these reads would be counted twice, or not at all.
    with cluster_transaction(cluster.pk) if exact else nullcontext():
        usage = usage_book(state, now)
        attempts = _attempts(cluster, now)
    nodes = read_nodes(cluster, now)
    kept = read_backlog(state, nodes, {attempt.job.id for attempt in attempts}, now)
    user_caps = cluster.caps.exclude(user=None).values_list("user_id", "gpus")
    snapshot = engine.Snapshot(
        nodes=nodes,
        budgets=read_budgets(cluster, now),
        attempts=attempts,
        waiting=kept.backlog if exact else engine.Backlog(kept.backlog),
        usage=usage,
        memory=state.memory,
        user_caps={str(user_id): gpus for user_id, gpus in user_caps},
    )
    return View(snapshot, kept.reasons, kept.unreadable)


def read_budgets(cluster: Cluster, now: datetime) -> list[engine.Budget]:
    percents = shares.shares_at(cluster, now)
    caps = dict(cluster.caps.filter(user=None).values_list("budget_id", "gpus"))
    return [
        engine.Budget(pk, parent, path, 0.0 if archived else float(percents.get(pk, 0)), caps.get(pk))
        for pk, parent, path, archived in Budget.objects.values_list("pk", "parent_id", "path", "archived")
    ]


def read_nodes(cluster: Cluster, now: datetime) -> list[engine.Node]:
    open_drains = Drain.objects.filter(node__cluster=cluster, ended_at=None)
    since = {pk: int(at.timestamp()) for pk, at in open_drains.values_list("node_id").annotate(Min("started_at"))}
    windows = maintenance.windows(cluster)
    return [
        engine_node(node, _node_state(node, now), since.get(node.pk), windows.get(node.pk, ()))
        for node in cluster.nodes.all()
    ]


def _node_state(node: Node, now: datetime) -> engine.NodeState:
    if node.down or node.retired or node.seen_at is None or now - node.seen_at > QUIET_AFTER:
        return engine.NodeState.OUT
    # A quarantined node's other jobs leave it as they would a draining one.
    return engine.NodeState.READY if node.state == NodeState.READY else engine.NodeState.DRAINING


def _attempts(cluster: Cluster, now: datetime) -> list[engine.Attempt]:
    live = Attempt.objects.filter(cluster=cluster, ended_at=None).order_by()
    slots = defaultdict(list)
    ranks = Rank.objects.filter(attempt__cluster=cluster, attempt__ended_at=None)
    for attempt_id, node, gpus, cpus, memory_mb in ranks.values_list(
        "attempt_id", "node__name", "gpus", "cpus", "memory_mb"
    ):
        slots[attempt_id].append(engine.Slot(node, tuple(gpus), cpus, memory_mb))
    rows = Job.objects.filter(pk__in=live.values("job_id")).order_by().values_list(*JOB_COLUMNS, named=True)
    jobs = {row.id: engine_job(row) for row in rows}
    attempts = []
    for pk, job_id, started_at, protection, rate, ending in live.values_list(
        "pk", "job_id", "started_at", "protection", "rate", "ending"
    ):
        if pk not in slots or job_id not in jobs:
            continue  # It began between the reads of a caller that holds no lock.
        start = int((started_at or now).timestamp())  # Protection runs from the real start, however late that is.
        attempts.append(
            engine.Attempt(
                pk, jobs[job_id], tuple(slots[pk]), start, start + protection, rate, bool(ending), bool(started_at)
            )
        )
    return attempts
