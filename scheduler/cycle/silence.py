"""Nodes that have stopped reporting. Their GPUs stay held until they count as down."""

from datetime import datetime, timedelta

from budgets import audit, outbox
from budgets.models import Cluster
from executors.protocol import DRAIN_TASK
from scheduler import drains, transitions, wake
from scheduler.models import Attempt, Ending, Node, RankPhase


def review(cluster: Cluster, awake_since: datetime, now: datetime) -> None:
    settings = cluster.settings
    silent_since = now - timedelta(seconds=settings.node_down_after)
    if awake_since > silent_since:
        return  # The portal itself was away, so their silence says nothing of the nodes.
    for node in cluster.nodes.filter(down=False, seen_at__lte=silent_since):
        _mark_down(node, silent_since, now)

    stranded = cluster.nodes.filter(down=True, ranks__phase__in=set(RankPhase) - {RankPhase.EXITED}).distinct()
    if not stranded:
        return
    wait_from = now - timedelta(seconds=settings.mass_silence_wait)
    recent = cluster.nodes.filter(seen_at__gt=wait_from)
    # Those not yet down count too: nodes that fall silent together do not cross the line in one cycle.
    quiet = recent.filter(seen_at__lte=now - timedelta(seconds=settings.node_down_after / 2))
    together = 2 * quiet.count() > recent.count()
    for node in stranded:
        patient = together and node.seen_at is not None and node.seen_at > wait_from
        for attempt in drains.live_attempts(node):
            if attempt.job.cancelled or (not patient and _may_give_up(attempt)):
                transitions.abandon(attempt, node, Ending.NODE_FAULT, f"{node} went silent.", now)
                wake.executors(DRAIN_TASK, [attempt.pk])


def _mark_down(node: Node, silent_since: datetime, now: datetime) -> None:
    # A report may have come in since the node was read.
    if Node.objects.filter(pk=node.pk, seen_at__lte=silent_since).update(down=True):
        before = node.state
        drains.settle(node, now)
        if not node.retired:
            audit.record(None, "node.down", node, before=before, after=node.state)
            outbox.call_ops(f"{node} is down", f"It was last heard from at {node.seen_at:%Y-%m-%d %H:%M:%S} UTC.")


def _may_give_up(attempt: Attempt) -> bool:
    """A job that cannot resume, or must not overlap its old copy, waits for the node or for its owner to cancel it."""
    job = attempt.job
    unheard_of = not attempt.ranks.exclude(phase=RankPhase.WAITING).exists()
    return unheard_of or attempt.ending == Ending.TIMED_OUT or (job.resumable and job.may_overlap)
