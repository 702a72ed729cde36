"""The cluster laid out for a cycle: who runs where, and for which project.

Laying it out costs as much as the rest of a cycle, and little changes between two. So a board may be used again, and is
then brought up to date. It always ends exactly as a new one would, in every order and sum.
"""

from bisect import insort
from collections.abc import Sequence
from operator import attrgetter

from scheduler.engine.hardware import Sizes, mask_of
from scheduler.engine.model import NEVER, Attempt, Job, Queue
from scheduler.engine.pieces import BY_JOB, Hold, Host, Tenant
from scheduler.engine.policy import Policy
from scheduler.engine.shares import Branch, Shares
from scheduler.engine.snapshot import Snapshot
from scheduler.engine.usage import Accrual, Reading


class Board:
    def __init__(self) -> None:
        self._fixtures: object = None
        self._stands = range(0)

    def set_up(self, snapshot: Snapshot, policy: Policy, now: int) -> None:
        fixtures = (policy, list(snapshot.nodes), list(snapshot.budgets))
        if fixtures == self._fixtures and now in self._stands and not self.shares.has_strays:
            self._clear_away(snapshot.attempts)
        else:
            self._fixtures = fixtures
            self._build(snapshot, policy, now)
        new = sorted([attempt for attempt in snapshot.attempts if attempt.job.id not in self.tenants], key=BY_JOB)
        self.stopping = [tenant for attempt in new if (tenant := self._load(attempt, policy)).stopping]
        self.usage = snapshot.usage.read(now, policy.usage_window, policy.usage_half_life)
        self._count(self.usage, now)

    def add(self, tenant: Tenant) -> None:
        self.tenants[tenant.job.id] = tenant
        insort(self._peers(tenant), tenant, key=BY_JOB)

    def _remove(self, tenant: Tenant) -> None:
        del self.tenants[tenant.job.id]
        self._peers(tenant).remove(tenant)
        for host in tenant.hosts:
            host.unseat(tenant)

    def _peers(self, tenant: Tenant) -> list[Tenant]:
        if not tenant.job.min_runtime:
            return self.unbudgeted.setdefault(tenant.project, [])
        self._accruals.pop(tenant.project, None)
        return self.budgeted.setdefault(tenant.project, [])

    def _build(self, snapshot: Snapshot, policy: Policy, now: int) -> None:
        nodes = sorted(snapshot.nodes, key=attrgetter("name"))
        self.hosts = {node.name: Host(node, order, now) for order, node in enumerate(nodes)}
        self.open = [host for host in self.hosts.values() if host.open]
        self.draining = [host for host in self.hosts.values() if host.draining]
        capacity = sum(host.hardware.weight(host.gpus, policy.gpu_weights) for host in self.open)
        self.shares = Shares(snapshot.budgets, capacity, policy)
        self.tenants: dict[int, Tenant] = {}
        """By job id, as are the holds."""
        self.holds: dict[int, Hold] = {}
        self.budgeted: dict[Branch, list[Tenant]] = {}
        self.unbudgeted: dict[Branch, list[Tenant]] = {}
        self.sizes = Sizes({host.hardware for host in self.open}, policy.gpu_weights)
        self._accruals: dict[Branch, tuple[Accrual, float]] = {}
        edges = [edge for node in nodes for window in node.maintenance for edge in (window.start, window.end)]
        self.changes_at = min([edge for edge in edges if edge > now], default=NEVER)
        """When planned maintenance next begins or ends."""
        self._stands = range(now, self.changes_at)

    def _clear_away(self, attempts: Sequence[Attempt]) -> None:
        """Undo the last cycle's moves, and drop the attempts that have ended or changed since."""
        for hold in self.holds.values():
            for host in hold.seats:
                host.holds.clear()
            for tenant in hold.victims:
                tenant.claims = 0
        self.holds.clear()
        current = set(map(id, attempts))
        for tenant in [each for each in self.tenants.values() if each.stopping or id(each.attempt) not in current]:
            self._remove(tenant)

    def _load(self, attempt: Attempt, policy: Policy) -> Tenant:
        job, ripe_at = attempt.job, attempt.protected_until
        if not policy.preemption or job.queue == Queue.SERVICE:
            ripe_at = max(ripe_at, attempt.started_at + tenure(job, policy))
        tenant = Tenant(job, self.shares.project(job.project), attempt.rate, attempt.started_at, ripe_at, attempt)
        for slot in attempt.placement:
            if host := self.hosts.get(slot.node):
                host.seat(tenant, (mask_of(slot.gpus), slot.cpus, slot.memory_mb))
        self.add(tenant)
        return tenant

    def _count(self, usage: Reading, now: int) -> None:
        """Each branch's past use and holding."""
        self.shares.reset()
        for branch in self.shares.everyone:
            total, held = usage.total(("charged", branch.id)), 0.0
            if tenants := self.budgeted.get(branch):
                known = self._accruals.get(branch)
                if not (known and now in known[0].valid):
                    known = self._accruals[branch] = (
                        usage.accrual([(each.started_at, each.rate) for each in tenants], now),
                        sum([each.counted for each in tenants]),
                    )
                total, held = total + known[0].at(now), known[1]
            branch.count(total, held)


def tenure(job: Job, policy: Policy) -> int:
    """For how long from its start no other job can have its GPUs."""
    if job.min_runtime and job.queue == Queue.SERVICE:
        return NEVER
    if policy.preemption or not job.min_runtime:
        return job.min_runtime
    return NEVER if job.time_limit is None else job.time_limit
