"""What each node is doing now."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from django.db.models import Prefetch, QuerySet
from django.utils import timezone

from scheduler.models import Attempt, Drain, Node, NodeState, Rank


@dataclass(frozen=True)
class Device:
    index: int
    uuid: str
    model: str
    memory_mb: int
    foreign: bool
    attempt: Attempt | None

    @property
    def held(self) -> bool:
        return self.attempt is not None


@dataclass(frozen=True)
class NodeUse:
    node: Node
    devices: list[Device]
    attempts: list[Attempt]
    drains: list[Drain]

    @classmethod
    def of(cls, node: Node) -> Self:
        """`node` comes from `nodes_with_use`, so this makes no query."""
        ranks = list(node.ranks.all())
        holders = {gpu: rank.attempt for rank in ranks for gpu in rank.gpus}
        devices = [Device(**device, attempt=holders.get(device["index"])) for device in node.devices]
        return cls(node, devices, [rank.attempt for rank in ranks], list(node.drains.all()))

    @property
    def free_gpus(self) -> int:
        idle = sum(not device.held and not device.foreign for device in self.devices)
        return idle if self.node.state == NodeState.READY else 0

    @property
    def reason(self) -> str:
        return "; ".join(drain.reason for drain in self.drains)

    @property
    def empty_by(self) -> datetime | None:
        """The latest that a drain would leave it empty. None if it is empty now."""
        return self.empty_after(timezone.now())

    def empty_after(self, start: datetime) -> datetime | None:
        return max((gone_by(attempt, start) for attempt in self.attempts), default=None)


def nodes_with_use() -> QuerySet[Node]:
    ranks = Rank.objects.filter(attempt__ended_at=None).select_related("attempt__job__project", "attempt__job__user")
    return (
        Node.objects.filter(retired=False)
        .select_related("cluster")
        .prefetch_related(Prefetch("ranks", ranks), Prefetch("drains", Drain.objects.filter(ended_at=None)))
    )


def gone_by(attempt: Attempt, now: datetime) -> datetime:
    if attempt.stop_ordered_at:
        return attempt.stop_ordered_at + timedelta(seconds=attempt.stop_grace or 0)
    ripe_at = attempt.protected_until or now + timedelta(seconds=attempt.protection)
    return max(now, ripe_at) + timedelta(seconds=attempt.job.grace)
