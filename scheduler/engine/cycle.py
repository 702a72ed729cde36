"""One cycle's working copy of the cluster, and the four moves that can be made on it: start, stop, hold, release."""

from bisect import bisect_left, insort
from collections import defaultdict
from itertools import islice
from operator import attrgetter

from scheduler.engine import topology
from scheduler.engine.board import Board, tenure
from scheduler.engine.caps import Caps
from scheduler.engine.decisions import Cause, Start, Stop
from scheduler.engine.hardware import Need, Room, has_labels, need_of
from scheduler.engine.model import NEVER, Job, Queue
from scheduler.engine.pieces import BY_JOB, Hold, Host, Seats, Tenant, covers, slots
from scheduler.engine.policy import Policy
from scheduler.engine.snapshot import Snapshot


class Cycle:
    def __init__(self, snapshot: Snapshot, policy: Policy, now: int, board: Board) -> None:
        self.snapshot, self.policy, self.now, self.board = snapshot, policy, now, board
        board.set_up(snapshot, policy, now)
        self.hosts, self.open, self.shares, self.usage = board.hosts, board.open, board.shares, board.usage
        self.tenants, self.holds, self.budgeted = board.tenants, board.holds, board.budgeted
        self.caps = Caps(snapshot, self.shares, policy, self.tenants.values())
        self.yielding = sorted([each for some in board.unbudgeted.values() for each in some], key=BY_JOB)
        """The tenants that any budgeted job may count on: unbudgeted or stopping."""
        for tenant in board.stopping:
            self._await_exit(tenant)
        self.reserving: dict[int, int] = defaultdict(int)
        """How many claims for later each project has."""
        self.vacant = sorted([host for host in self.open if host.gpus], key=Host.tightness)
        """The open hosts with an idle GPU, those with fewest first."""
        self.idle_gpus = sum([host.gpus.bit_count() for host in self.vacant])

        self.starts: dict[int, Start] = {}
        self.stops: list[Stop] = []
        self.wake_at = board.changes_at
        self.hopeless: set[object] = set()
        """Requests that have failed, and will fail again until room is made."""
        self.sizes = board.sizes

    def wake(self, at: int) -> None:
        if self.now < at < self.wake_at:
            self.wake_at = at

    def gone_by(self, job: Job, start: int) -> int:
        """Started then, it could backfill before claims for this time or later."""
        return start + max(tenure(job, self.policy) + job.grace, self.policy.backfill_cutoff, 1)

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

    def vacant_with(self, gpus: int) -> list[Host]:
        """The open hosts with this many GPUs idle."""
        return self.vacant[bisect_left(self.vacant, (gpus, 0), key=Host.tightness) :] if gpus else self.open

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
        tenant = Tenant(job, project, rate, self.now, self.now + tenure(job, self.policy))
        for host, room in seats.items():
            if host.holds and not covers(host.room(), room):
                for hold in host.holds:
                    if hold.at >= tenant.ripe_at and tenant not in hold.victims:
                        hold.victims.append(tenant)
                        self._promise(tenant, 1)
            self._seat(tenant, host, room)
        self.board.add(tenant)
        self.caps.count(job)
        if not job.min_runtime:
            self.yielding.append(tenant)
        project.shift(held=tenant.counted)
        self.idle_gpus -= job.shape.gpus
        self.starts[job.id] = Start(job.id, slots(seats), rate, self.now + job.min_runtime)

    def stop(self, tenant: Tenant, cause: Cause, for_job: int | None = None) -> None:
        if tenant.stopping or tenant.attempt is None:
            return
        tenant.project.shift(held=-tenant.counted, promised=-tenant.counted if tenant.claims else 0)
        tenant.stopping, tenant.counted = True, 0
        self._await_exit(tenant)
        self.stops.append(Stop(tenant.attempt.id, cause, for_job))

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

    def _seat(self, tenant: Tenant, host: Host, room: Room) -> None:
        if host.gpus:
            del self.vacant[bisect_left(self.vacant, host.tightness(), key=Host.tightness)]
        host.seat(tenant, room)
        if host.gpus:
            insort(self.vacant, host, key=Host.tightness)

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

    def _await_exit(self, tenant: Tenant) -> None:
        """Its GPUs can be claimed now, unless it is a gang that lost a node: that has first call on the others."""
        broken = tenant.job.min_runtime and not all(host.open for host in tenant.hosts)
        tenant.ripe_at = NEVER if broken else self.now
        if tenant.job.min_runtime:
            self.yielding.append(tenant)
