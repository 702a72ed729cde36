"""Taking nodes out of service and returning them. The engine stops their jobs, each as its protection ends."""

from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone

from budgets import access, audit, outbox
from budgets.errors import Conflict
from budgets.locks import cluster_transaction
from budgets.models import User
from scheduler import transitions, wake
from scheduler.models import Attempt, Drain, DrainKind, Ending, Node, NodeState, RankPhase


def drain(actor: User, node: Node, reason: str) -> None:
    """Draining twice is harmless."""
    access.require_operator(actor)
    reason = audit.require_reason(reason)
    with cluster_transaction(node.cluster_id):
        open_drain(node, DrainKind.MANUAL, reason, timezone.now(), actor)


def resume(actor: User, node: Node, reason: str = "") -> None:
    """End all of a node's drains, and its quarantine. Resuming twice is harmless."""
    access.require_operator(actor)
    with cluster_transaction(node.cluster_id):
        if open_drains(node).filter(kind=DrainKind.CORDON).exists():
            raise Conflict(f"{node} is cordoned in its back end's own system: lift the cordon there")
        close_drains(node, open_drains(node), reason, timezone.now(), actor)


def open_drain(node: Node, kind: DrainKind, reason: str, now: datetime, author: User | None = None) -> None:
    """Call this, and those below, inside `cluster_transaction`."""
    if open_drains(node).filter(kind=kind).exists():
        return
    Drain.objects.create(node=node, kind=kind, reason=reason, author=author, started_at=now)
    for attempt in live_attempts(node).filter(ending=""):
        # No executor has heard of it yet, so there is nothing to protect: plan it again elsewhere.
        if not attempt.ranks.exclude(phase=RankPhase.WAITING).exists():
            transitions.stop(attempt, Ending.DRAINED, f"{node} was drained before the launch.", now)
    _settle_and_record(node, "node.quarantine" if kind == DrainKind.QUARANTINE else "node.drain", reason, now, author)


def close_drains(node: Node, drains: QuerySet[Drain], reason: str, now: datetime, actor: User | None = None) -> None:
    if drains.update(ended_at=now, ended_by=actor):
        _settle_and_record(node, "node.resume", reason, now, actor)


def quarantine(node: Node, reason: str, now: datetime) -> None:
    if not open_drains(node).filter(kind=DrainKind.QUARANTINE).exists():
        open_drain(node, DrainKind.QUARANTINE, reason, now)
        outbox.call_ops(f"{node} is quarantined", reason)


def settle(node: Node, now: datetime) -> None:
    """Set the node's state from its silence, its open drains and whether it is empty."""
    node.refresh_from_db(fields=["state", "down"])
    kinds = set(open_drains(node).values_list("kind", flat=True))
    empty = not live_attempts(node).exists()
    if kinds and empty:
        open_drains(node).filter(emptied_at=None).update(emptied_at=now)
    if node.down:
        state = NodeState.DOWN
    elif DrainKind.QUARANTINE in kinds:
        state = NodeState.QUARANTINED
    elif kinds:
        state = NodeState.DRAINED if empty else NodeState.DRAINING
    else:
        state = NodeState.READY
    if state != node.state:
        node.state = state
        node.save(update_fields=["state"])


def open_drains(node: Node) -> QuerySet[Drain]:
    return Drain.objects.filter(node=node, ended_at=None)


def live_attempts(node: Node) -> QuerySet[Attempt]:
    return Attempt.objects.filter(cluster_id=node.cluster_id, ended_at=None, ranks__node=node).select_related("job")


def _settle_and_record(node: Node, action: str, reason: str, now: datetime, actor: User | None) -> None:
    before = node.state
    settle(node, now)
    audit.record(actor, action, node, reason=reason, before=before, after=node.state)
    wake.cycle(node.cluster_id)
