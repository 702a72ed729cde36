"""Finding the soonest time at which a job can have a whole placement, and the cheapest victims for it."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush

from msgspec import Struct

from scheduler.engine import topology
from scheduler.engine.hardware import Need
from scheduler.engine.model import NEVER
from scheduler.engine.pieces import Hold, Host, Tenant
from scheduler.engine.rights import Rights

RESTART = 120
"""The seconds of work that a resumable job is taken to lose. It only weighs them against jobs that cannot resume."""

REACH = 512
"""A search first looks at this many more GPUs than it needs, so that its cost does not grow with the cluster."""


class Opening(Struct):
    """How one host could take one rank."""

    at: int
    victims: list[Tenant]


def search(rights: Rights, by: int) -> Hold | None:
    """A claim for now, or else for no later than `by`, or None. Nothing is changed."""
    now = rights.cycle.now
    return _widen(rights, now) or (_widen(rights, by) if by > now else None)


def _widen(rights: Rights, by: int) -> Hold | None:
    rights.clear()
    candidates: list[Tenant] = []
    gpus, enough = 0, 2 * rights.job.shape.gpus + REACH
    for tenant in rights.candidates(by):
        candidates.append(tenant)
        gpus += 0 if tenant.claims else tenant.gpus
        if gpus > enough:
            if hold := _among(candidates, rights, by):
                return hold
            rights.clear()
            enough *= 4
    return _among(candidates, rights, by)


def _among(candidates: list[Tenant], rights: Rights, by: int) -> Hold | None:
    cycle, job = rights.cycle, rights.job
    if not candidates or cycle.idle_gpus + sum([tenant.gpus for tenant in candidates]) < job.shape.gpus:
        return None
    request = (job.shape, job.min_runtime, job.grace, job.queue, job.avoid, by, frozenset(candidates))
    if request in cycle.hopeless:
        return None
    prey: dict[Host, list[Tenant]] = {}
    for tenant in candidates:
        for host in tenant.hosts:
            prey.setdefault(host, []).append(tenant)
    hunt = _Search(rights, prey)
    if not hunt.survey(by):
        cycle.hopeless.add(request)
        return None
    return hunt.run(by)


class _Search:
    def __init__(self, rights: Rights, prey: dict[Host, list[Tenant]]) -> None:
        self.rights, self.prey = rights, prey
        self.cycle, self.job, self.now = rights.cycle, rights.job, rights.cycle.now
        self.gone_by = self.cycle.gone_by(self.job, self.now)
        self.needs: dict[Host, Need] = {}
        self.until: dict[Host, int] = {}

    def survey(self, by: int) -> bool:
        """Whether enough hosts could take a rank if every candidate on them went."""
        cycle, shape = self.cycle, self.job.shape
        idle = cycle.vacant_with(shape.gpus_per_node)
        for host in dict.fromkeys([*(idle if shape.nodes > 1 else ()), *self.prey]):
            self._consider(host, by)
        return len(self.needs) >= shape.nodes

    def run(self, by: int) -> Hold | None:
        cycle, job = self.cycle, self.job
        while True:
            hosts = sorted(self.needs)
            found = [self._best(arena, by) for arena in topology.arenas(hosts, job.shape, cycle.policy.topology)]
            hold = min(filter(None, found), key=lambda hold: (hold.at, self._loss(hold.victims)), default=None)
            closing = [host for host in hold.seats if not cycle.need(job, host, hold.at)] if hold else []
            if not closing:
                return hold
            for host in closing:
                del self.needs[host]

    def _consider(self, host: Host, by: int) -> None:
        """Only a claim for now can backfill before another, and then it must allow for its victims' grace."""
        prey, until, gpus = self.prey.get(host, []), NEVER, host.gpus
        for tenant in prey:
            gpus |= host.tenants[tenant][0]
        for hold in host.holds:
            if by > self.now or hold.at < self.gone_by:
                gpus &= ~hold.seats[host][0]
        if gpus.bit_count() < self.job.shape.gpus_per_node:
            return
        if not (host.open and (need := self.cycle.need(self.job, host, self.now))):
            return
        if host.holds and by == self.now:
            until = self.cycle.gone_by(self.job, self.now + max([tenant.job.grace for tenant in prey], default=0))
        if need.fits(host.room(until, prey)):
            self.needs[host], self.until[host] = need, until

    def _best(self, hosts: list[Host], by: int) -> Hold | None:
        if by == self.now:
            return self._assemble(hosts, by, soonest=False)
        hold = self._assemble(hosts, by, soonest=True)
        return hold and (self._assemble(hosts, hold.at, soonest=False) or hold)

    def _assemble(self, hosts: list[Host], by: int, soonest: bool) -> Hold | None:
        """Take the best host again and again. Each victim changes what the other hosts would cost."""
        self.rights.clear()
        chosen: dict[Host, Opening] = {}
        rank = self._ranking(hosts, chosen, soonest)
        heap = [(rank(host, opening), host) for host in hosts if (opening := self._open(host, by, soonest))]
        heapify(heap)
        arena = set(hosts)
        while len(chosen) < self.job.shape.nodes:
            if not heap:
                return None
            ranked_as, host = heappop(heap)
            if host in chosen or not (opening := self._open(host, by, soonest)):
                continue
            if heap and rank(host, opening) > max(ranked_as, heap[0][0]):
                heappush(heap, (rank(host, opening), host))
                continue
            chosen[host] = opening
            new = [tenant for tenant in opening.victims if tenant not in self.rights.victims]
            for tenant in new:
                self.rights.add(tenant, opening.at)
            if len(chosen) == self.job.shape.nodes:
                break
            for other in {other for tenant in new for other in tenant.hosts if other in arena and other not in chosen}:
                if cheaper := self._open(other, by, soonest):
                    heappush(heap, (rank(other, cheaper), other))
        return self._settle(list(chosen))

    def _ranking(
        self, hosts: list[Host], chosen: dict[Host, Opening], soonest: bool
    ) -> Callable[[Host, Opening], tuple[float, ...]]:
        count, levels = self.job.shape.nodes, self.cycle.policy.topology
        kept = self.rights.granted.seats if self.rights.granted else {}
        close = hosts if count == 1 or not levels else topology.crowded_first(hosts, levels)
        order = {host: place for place, host in enumerate(close)}

        def rank(host: Host, opening: Opening) -> tuple[float, ...]:
            new = [tenant for tenant in opening.victims if tenant not in self.rights.victims]
            budgeted, unbudgeted = self._loss(new, wanted=count - len(chosen))
            richest = max([tenant.project.score() for tenant in new if tenant.counted], default=0)
            return opening.at * soonest, host not in kept, budgeted, unbudgeted, -richest, order[host]

        return rank

    def _open(self, host: Host, by: int, soonest: bool) -> Opening | None:
        """Take the host's tenants, best first, until a rank fits; then put back any that were not needed."""
        rights, need, until = self.rights, self.needs[host], self.until[host]
        prey = self.prey.get(host, [])
        if len(prey) == 1 and not need.fits(host.room(until)):
            at = rights.time(prey[0])
            return Opening(at, prey) if at <= by else None
        times: dict[Tenant, int] = {}
        entered = []
        prey = sorted(prey, key=lambda one: (one not in rights.victims, soonest * rights.time(one), self._loss([one])))
        for tenant in prey:
            if need.fits(host.room(until, times)):
                break
            if (at := rights.time(tenant)) <= by:
                times[tenant] = at
                if tenant not in rights.victims:
                    rights.add(tenant, at)
                    entered.append(tenant)
        for tenant in entered:
            rights.remove(tenant)
        if not need.fits(host.room(until, times)):
            return None
        victims = list(times)
        for tenant in reversed(victims[:-1]):
            if need.fits(host.room(until, rest := [other for other in victims if other is not tenant])):
                victims = rest
        return Opening(max([times[tenant] for tenant in victims], default=self.now), victims)

    def _settle(self, hosts: list[Host]) -> Hold:
        """Put back the victims that a later choice made needless, and name the GPUs."""
        victims, seated = self.rights.victims, set(hosts)

        def leaving(host: Host, spared: Tenant | None = None) -> list[Tenant]:
            return [tenant for tenant in host.tenants if tenant in victims and tenant is not spared]

        for tenant in sorted(victims, key=lambda tenant: self._loss([tenant]), reverse=True):
            shared = [host for host in tenant.hosts if host in seated]
            if all(self.needs[host].fits(host.room(self.until[host], leaving(host, tenant))) for host in shared):
                self.rights.remove(tenant)
        seats = {
            host: host.hardware.pick(self.needs[host], host.room(self.until[host], leaving(host))[0], ~host.gpus)
            for host in sorted(hosts)
        }
        return Hold(self.job, max(victims.values(), default=self.now), seats, list(victims), self.now)

    def _loss(self, victims: list[Tenant], wanted: int = 1) -> tuple[float, float]:
        """Budgeted, then unbudgeted work lost. A gang's is spread over the `wanted` hosts that it would free."""
        budgeted = unbudgeted = 0.0
        for tenant in victims:
            if not tenant.stopping:
                seconds = RESTART if tenant.job.can_resume else RESTART + self.now - tenant.started_at
                lost = seconds * max(tenant.gpus, 0.5) / min(wanted, len(tenant.hosts))
                if tenant.job.min_runtime:
                    budgeted += lost
                else:
                    unbudgeted += lost
        return budgeted, unbudgeted
