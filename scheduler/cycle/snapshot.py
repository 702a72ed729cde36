"""The database's rows as the engine's values."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Min, Q
from msgspec.structs import replace

from budgets import shares
from budgets.errors import Invalid
from budgets.locks import cluster_transaction
from budgets.models import Budget, Cluster
from scheduler import engine
from scheduler.cycle.usage import usage_book
from scheduler.models import Attempt, CycleState, Drain, Job, JobState, Node, NodeState, Rank
from scheduler.ops import maintenance

log = logging.getLogger(__name__)

QUIET_AFTER = timedelta(seconds=60)  # A node this silent gets no new work, although it is not yet down.
JOB_COLUMNS = (
    *("id", "project_id", "user_id", "nodes", "gpus", "cpus", "memory_mb", "gpu_model", "labels", "within"),
    *("min_runtime", "submitted_at", "queued_at", "time_limit", "seconds_run", "grace", "queue", "priority"),
    *("ranked", "resumable", "interrupted_on", "avoid", "group_id", "replaces_id", "reason"),
)


@dataclass
class View:
    snapshot: engine.Snapshot
    reasons: Mapping[int, str]  # As stored, by job id.
    unplannable: list[int] = field(default_factory=list)


def read_snapshot(state: CycleState, now: datetime, *, exact: bool = True) -> View:
    """Unless `exact`, it takes no lock, and so can never delay a cycle."""
    cluster = state.cluster
    # An attempt that ends between these reads would be counted twice, or not at all.
    with cluster_transaction(cluster.pk) if exact else nullcontext():
        usage = usage_book(state, now)
        attempts = _attempts(cluster, now)
    running = {attempt.job.id for attempt in attempts}
    nodes = read_nodes(cluster, now)
    jobs, reasons, unplannable = [], {}, []
    ready = Job.objects.filter(
        Q(not_before=None) | Q(not_before__lte=now), cluster=cluster, state=JobState.QUEUED, gate=""
    )
    for row in ready.order_by().values_list(*JOB_COLUMNS, named=True):
        try:
            if row.id not in running:
                jobs.append(_with_a_way_to_run(engine_job(row), nodes, cluster.settings.policy))
                reasons[row.id] = row.reason
        except Exception:
            log.exception("Job %s cannot be read", row.id)
            unplannable.append(row.id)
    user_caps = cluster.caps.exclude(user=None).values_list("user_id", "gpus")
    snapshot = engine.Snapshot(
        nodes=nodes,
        budgets=read_budgets(cluster, now),
        attempts=attempts,
        waiting=engine.Backlog(jobs),
        usage=usage,
        memory=state.memory,
        user_caps={str(user_id): gpus for user_id, gpus in user_caps},
    )
    return View(snapshot, reasons, unplannable)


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


def engine_node(
    node: Node,
    state: engine.NodeState = engine.NodeState.READY,
    draining_since: int | None = None,
    windows: tuple[engine.Window, ...] = (),
) -> engine.Node:
    return engine.Node(
        name=node.name,
        gpus=tuple(engine.Gpu(gpu["index"], gpu["model"], not gpu["foreign"]) for gpu in node.devices),
        cpus=node.cpus,
        memory_mb=node.memory_mb,
        labels=node.labels,
        state=state,
        draining_since=draining_since,
        set_aside=node.set_aside,
        maintenance=windows,
    )


def shape_of(job: Any) -> engine.Shape:
    """Of a `Job`, or a row of its columns."""
    labels = tuple(sorted(job.labels.items())) if job.labels else ()
    return engine.Shape(job.nodes, job.gpus, job.cpus, job.memory_mb, job.gpu_model or None, labels, job.within or None)


def _node_state(node: Node, now: datetime) -> engine.NodeState:
    if node.down or node.retired or node.seen_at is None or now - node.seen_at > QUIET_AFTER:
        return engine.NodeState.OUT
    # A quarantined node's other jobs leave it as they would a draining one.
    return engine.NodeState.READY if node.state == NodeState.READY else engine.NodeState.DRAINING


def engine_job(row: Any) -> engine.Job:
    return engine.Job(
        id=row.id,
        project=row.project_id,
        user=str(row.user_id),
        shape=shape_of(row),
        min_runtime=row.min_runtime,
        submitted_at=int(row.submitted_at.timestamp()),
        queued_at=int(row.queued_at.timestamp()),
        time_limit=None if row.time_limit is None else row.time_limit - row.seconds_run,
        grace=row.grace,
        queue=engine.Queue(row.queue),
        priority=row.priority,
        ranked=row.ranked,
        resumable=row.resumable,
        interrupted_on=tuple(row.interrupted_on or ()),
        avoid=tuple(row.avoid or ()),
        group=row.group_id if row.queue == engine.Queue.SERVICE else None,
        replaces=row.replaces_id,
    )


def _with_a_way_to_run(job: engine.Job, nodes: Sequence[engine.Node], policy: engine.Policy) -> engine.Job:
    """A job that needs the nodes where its launch failed tries them again, and so is held in the end."""
    if job.avoid:
        others = [node for node in nodes if node.name not in job.avoid and node.state is engine.NodeState.READY]
        try:
            engine.check_shape(job.shape, others, policy)
        except Invalid:
            return replace(job, avoid=())
    return job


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
        start = int((started_at or now).timestamp())  # Protection runs from the real start, however late that is.
        attempts.append(
            engine.Attempt(
                pk, jobs[job_id], tuple(slots[pk]), start, start + protection, rate, bool(ending), bool(started_at)
            )
        )
    return attempts
