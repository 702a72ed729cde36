"""One cycle's working copy of the cluster, and the four moves that can be made on it: start, stop, hold, release."""

from bisect import insort
from collections import defaultdict
from itertools import islice
from operator import attrgetter

from scheduler.engine import topology
from scheduler.engine.board import Hold, Host, Seats, Tenant, covers, slots
from scheduler.engine.caps import Caps
from scheduler.engine.decisions import Cause, Start, Stop
from scheduler.engine.hardware import Need, has_labels, mask_of, need_of
from scheduler.engine.model import NEVER, Attempt, Job, Queue, Shape
from scheduler.engine.policy import Policy
from scheduler.engine.shares import Branch, Shares
from scheduler.engine.snapshot import Snapshot


class Cycle:
    def __init__(self, snapshot: Snapshot, policy: Policy, now: int) -> None:
        self.snapshot, self.policy, self.now = snapshot, policy, now
        nodes = sorted(snapshot.nodes, key=attrgetter("name"))
        self.hosts = {node.name: Host(node, order, now) for order, node in enumerate(nodes)}
        self.open = [host for host in self.hosts.values() if host.open]
        capacity = sum(host.hardware.weight(host.gpus, policy.gpu_weights) for host in self.open)
        self.shares = Shares(snapshot.budgets, capacity, policy)
        self.caps = Caps(snapshot, self.shares, policy)
        self.usage = snapshot.usage.read(now, policy.usage_window, policy.usage_half_life)

        self.tenants: dict[int, Tenant] = {}
        """By job id, as are the holds."""
        self.holds: dict[int, Hold] = {}
        self.budgeted: dict[Branch, list[Tenant]] = defaultdict(list)
        self.yielding: list[Tenant] = []
        """The tenants that any budgeted job may count on: unbudgeted or stopping."""
        self.reserving: dict[int, int] = defaultdict(int)
        """How many claims for later each project has."""
        for attempt in sorted(snapshot.attempts, key=attrgetter("job.id")):
            self._load(attempt)
        self._count_usage()
        self.vacant = [host for host in self.open if host.gpus]
        """Open hosts that had an idle GPU when the cycle began."""
        self.idle_gpus = sum(host.gpus.bit_count() for host in self.vacant)

        self.starts: dict[int, Start] = {}
        self.stops: list[Stop] = []
        self.wake_at = NEVER
        self.hopeless: set[object] = set()
        """Requests that have failed, and will fail again until room is made."""
        self._hardware = {host.hardware for host in self.open}
        self._sizes: dict[Shape, float] = {}

    def wake(self, at: int) -> None:
        if self.now < at < self.wake_at:
            self.wake_at = at

    def size(self, shape: Shape) -> float:
        """The most that a shape could be charged per second, wherever it lands."""
        if shape not in self._sizes:
            needs = [(hardware, need) for hardware in self._hardware if (need := need_of(hardware, shape))]
            rooms = [
                (hardware, hardware.pick(need, need.suitable, of_model))
                for hardware, need in needs
                for of_model in hardware.by_model.values() or [0]
            ]
            rates = [hardware.rate(room, self.policy.gpu_weights) for hardware, room in rooms]
            self._sizes[shape] = shape.nodes * max(rates, default=shape.gpus_per_node)
        return self._sizes[shape]

    def tenure(self, job: Job) -> int:
        """For how long from its start no other job can have its GPUs."""
        if job.min_runtime and job.queue == Queue.SERVICE:
            return NEVER
        if self.policy.preemption or not job.min_runtime:
            return job.min_runtime
        return NEVER if job.time_limit is None else job.time_limit

    def gone_by(self, job: Job, start: int) -> int:
        """Started then, it could backfill before claims for this time or later."""
        return start + max(self.tenure(job) + job.grace, self.policy.backfill_cutoff, 1)

    def need(self, job: Job, host: Host, start: int) -> Need | None:
        """What one rank would take on an open host, or None if the job may not start there."""
        node, shape = host.node, job.shape
        if node.set_aside and not self.may_use_set_aside(job):
            return None
        if node.name in job.avoid or ((shape.labels or shape.within) and not has_labels(node, shape)):
            return None
        if node.maintenance and host.closes(start, start + job.min_runtime + job.grace + 1):
            return None
        return need_of(host.hardware, shape)

    def could_hold(self, job: Job) -> bool:
        """Whether the nodes in service would do for the job if they were empty."""
        if job.shape.nodes == 1:
            return any(self.need(job, host, self.now) for host in self.open)
        able = (host for host in self.open if self.need(job, host, self.now))
        hosts = list(able if job.shape.within else islice(able, job.shape.nodes))
        return bool(topology.arenas(hosts, job.shape, self.policy.topology))

    def may_use_set_aside(self, job: Job) -> bool:
        short = job.min_runtime <= self.policy.set_aside_min_runtime
        return job.queue == Queue.DEBUG or (short and job.queue != Queue.SERVICE)

    def start(self, job: Job, seats: Seats) -> None:
        rate, project = self._rate(seats), self.shares.project(job.project)
        tenant = Tenant(job, project, rate, self.now, self.now + self.tenure(job))
        for host, room in seats.items():
            if host.holds and not covers(host.room(), room):
                for hold in host.holds:
                    if hold.at >= tenant.ripe_at and tenant not in hold.victims:
                        hold.victims.append(tenant)
                        self._promise(tenant, 1)
            host.seat(tenant, room)
        self._file(tenant)
        project.shift(held=tenant.counted)
        self.idle_gpus -= job.shape.gpus
        self.starts[job.id] = Start(job.id, slots(seats), rate, self.now + job.min_runtime)

    def stop(self, tenant: Tenant, cause: Cause, for_job: int | None = None) -> None:
        if tenant.stopping or tenant.attempt is None:
            return
        tenant.project.shift(held=-tenant.counted, promised=-tenant.counted if tenant.claims else 0)
        tenant.stopping = True
        self._await_exit(tenant)
        self.stops.append(Stop(tenant.attempt, cause, for_job))

    def hold(self, hold: Hold) -> None:
        hold.rate = self._rate(hold.seats) if hold.job.min_runtime else 0
        self.holds[hold.job.id] = hold
        for host in hold.seats:
            insort(host.holds, hold, key=attrgetter("at"))
        self._count_hold(hold, 1)

    def release(self, hold: Hold) -> None:
        del self.holds[hold.job.id]
        for host in hold.seats:
            host.holds.remove(hold)
        self._count_hold(hold, -1)
        self.hopeless.clear()

    def _count_hold(self, hold: Hold, sign: int) -> None:
        later = hold.at > self.now
        self.shares.project(hold.job.project).shift(held=sign * hold.rate, awaited=sign * hold.rate * later)
        self.reserving[hold.job.project] += sign * later
        if hold.job.id not in self.tenants:
            self.caps.count(hold.job, sign)
        for tenant in hold.victims:
            self._promise(tenant, sign)

    def _promise(self, tenant: Tenant, sign: int) -> None:
        was_promised = bool(tenant.claims)
        tenant.claims += sign
        if was_promised != bool(tenant.claims):
            tenant.project.shift(promised=sign * tenant.counted)

    def _rate(self, seats: Seats) -> float:
        return round(float(sum(host.hardware.rate(room, self.policy.gpu_weights) for host, room in seats.items())), 3)

    def _load(self, attempt: Attempt) -> None:
        job, ripe_at = attempt.job, attempt.protected_until
        if not self.policy.preemption or job.queue == Queue.SERVICE:
            ripe_at = max(ripe_at, attempt.started_at + self.tenure(job))
        tenant = Tenant(job, self.shares.project(job.project), attempt.rate, attempt.started_at, ripe_at)
        tenant.attempt, tenant.stopping = attempt.id, attempt.stopping
        for slot in attempt.placement:
            if host := self.hosts.get(slot.node):
                host.seat(tenant, (mask_of(slot.gpus), slot.cpus, slot.memory_mb))
        self._file(tenant)
        if tenant.stopping:
            self._await_exit(tenant)

    def _file(self, tenant: Tenant) -> None:
        self.tenants[tenant.job.id] = tenant
        self.caps.count(tenant.job)
        (self.budgeted[tenant.project] if tenant.job.min_runtime else self.yielding).append(tenant)

    def _await_exit(self, tenant: Tenant) -> None:
        """Its GPUs can be claimed now, unless it is a gang that lost a node: that has first call on the others."""
        broken = tenant.job.min_runtime and not all(host.open for host in tenant.hosts)
        tenant.ripe_at = NEVER if broken else self.now
        if tenant.job.min_runtime:
            self.yielding.append(tenant)

    def _count_usage(self) -> None:
        running, now = self.usage.running, self.now
        for branch in self.shares.branches.values():
            if branch not in self.budgeted:
                self.shares.count(branch, self.usage.total(("charged", branch.id)))
        for project, tenants in self.budgeted.items():
            live = sum([running(tenant.started_at, now, tenant.rate) for tenant in tenants])
            past = self.usage.total(("charged", project.id))
            self.shares.count(project, past + live)
            project.shift(held=sum([tenant.rate for tenant in tenants if not tenant.stopping]))
