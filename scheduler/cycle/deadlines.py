"""No attempt stays starting, running or stopping for ever."""

from datetime import datetime, timedelta

from django.db.models import Min

from budgets.models import Cluster
from budgets.units import format_duration
from executors.protocol import DRAIN_TASK
from scheduler import drains, fates, transitions, wake
from scheduler.models import Attempt, Ending, NodeState, RankPhase


def enforce(cluster: Cluster, awake_since: datetime, now: datetime) -> datetime | None:
    """Returns when the next time limit runs out."""
    settings = cluster.settings
    live = Attempt.objects.filter(cluster=cluster, ended_at=None).select_related("job")
    unstopped, stopped = live.filter(ending=""), []

    for attempt in unstopped.filter(expires_at__lte=now):
        transitions.stop(attempt, Ending.TIMED_OUT, fates.out_of_time(attempt.job), now)
        stopped.append(attempt.pk)

    # Time in which the portal or a back end was away counts against no launch and no node.
    launched_by = now - timedelta(seconds=settings.launch_deadline)
    if awake_since <= launched_by:
        overdue = unstopped.filter(started_at=None, placed_at__lte=launched_by)
        for attempt in overdue.exclude(ranks__node__executor__outage_at__gt=launched_by):
            late = ", ".join(rank.node.name for rank in attempt.ranks.all() if rank.started_at is None)
            detail = f"It had not started on {late} after {format_duration(settings.launch_deadline)}."
            transitions.stop(attempt, Ending.LAUNCH_FAILED, detail, now)
            stopped.append(attempt.pk)

    stopped_by = now - timedelta(seconds=settings.policy.longest_grace + settings.node_down_after)
    if awake_since <= stopped_by:
        overdue = live.filter(stop_ordered_at__lte=stopped_by)
        for attempt in overdue.exclude(ranks__node__executor__outage_at__gt=stopped_by):
            _quarantine_holdouts(attempt, now)

    if draining := list(cluster.nodes.filter(state=NodeState.DRAINING)):
        drains.settle(draining, now)
    wake.executors(DRAIN_TASK, stopped)
    next_expiry: datetime | None = unstopped.aggregate(first=Min("expires_at"))["first"]
    return next_expiry


def _quarantine_holdouts(attempt: Attempt, now: datetime) -> None:
    for rank in attempt.ranks.filter(node__down=False).exclude(phase=RankPhase.EXITED).select_related("node"):
        detail = f"{rank.node} never confirmed the exit of job {attempt.job_id}."
        drains.quarantine(rank.node, detail, now)
        transitions.abandon(attempt, rank.node, None, detail, now)
