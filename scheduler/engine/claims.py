"""The life of a claim: granted, restored in each later cycle, perhaps moved earlier, and at last carried out."""

from scheduler.engine.board import tenure
from scheduler.engine.cycle import Cycle
from scheduler.engine.decisions import Cause
from scheduler.engine.hardware import mask_of
from scheduler.engine.memory import Claim
from scheduler.engine.model import NEVER, Job
from scheduler.engine.pieces import Hold, Tenant, covers, slots
from scheduler.engine.placement import fit
from scheduler.engine.rights import Privilege, Rights, rules
from scheduler.engine.victims import search


def find(cycle: Cycle, job: Job, privilege: Privilege, by: int, granted: Hold | None = None) -> Hold | None:
    """The soonest claim by rebalancing; failing that, by taking a turn, which costs the victims more."""
    for rule in rules(cycle, job, privilege):
        rights = Rights(cycle, job, privilege, rule, granted)
        if hold := search(rights, by):
            return hold
    return None


def grant(cycle: Cycle, hold: Hold, cause: Cause = Cause.PREEMPTED) -> None:
    if hold.at > cycle.now:
        cycle.hold(hold)
    elif _may_begin(cycle, hold):
        cycle.start(hold.job, hold.seats)
    else:
        hold.victims = _needed(cycle, hold)
        cycle.hold(hold)
        for tenant in hold.victims:
            # With admission only, a budgeted victim is one whose time limit is up: it is stopped for that, not by us.
            if cycle.policy.preemption or not tenant.job.min_runtime:
                cycle.stop(tenant, cause, hold.job.id)


def restore(cycle: Cycle) -> None:
    """Put the stored claims back on the board, and carry out those that are due."""
    broken = []
    for claim in cycle.snapshot.memory.claims:
        if hold := _restored(cycle, claim):
            cycle.hold(hold)
            if len(hold.seats) < hold.job.shape.nodes:
                broken.append(hold)
    for hold in broken:
        _replace(cycle, hold, Privilege(overdue=True, interrupted=True), NEVER - 1)
    for hold in sorted(cycle.holds.values(), key=lambda hold: hold.at):
        if hold.at <= cycle.now and hold.job.id not in cycle.tenants:
            cycle.release(hold)
            if not _may_begin(cycle, hold) and (seats := fit(cycle, hold.job)):
                cycle.start(hold.job, seats)
            elif _still_sound(cycle, hold):
                grant(cycle, hold)


def hasten(cycle: Cycle, hold: Hold, privilege: Privilege) -> None:
    """Move a claim earlier if that has become possible. The search is dear, so it waits for a cause."""
    job, now = hold.job, cycle.now
    due_review = now >= hold.reviewed_at + cycle.policy.review_interval
    if due_review or any(
        host not in hold.seats and (need := cycle.need(job, host, now)) and need.fits(host.room())
        for host in cycle.vacant_with(job.shape.gpus_per_node or 1)
    ):
        hold.reviewed_at = now
        _replace(cycle, hold, privilege, hold.at - 1)
    elif len(cycle.vacant_with(job.shape.gpus_per_node)) >= job.shape.nodes:
        _replace(cycle, hold, privilege, None)


def stored(cycle: Cycle) -> tuple[Claim, ...]:
    return tuple(
        Claim(job, hold.at, slots(hold.seats), tuple(sorted(each.job.id for each in hold.victims)), hold.reviewed_at)
        for job, hold in sorted(cycle.holds.items())
    )


def _replace(cycle: Cycle, hold: Hold, privilege: Privilege, by: int | None) -> None:
    """Trade a claim for idle GPUs, or for a claim for no later than `by`. Else keep it, if it is whole."""
    job = hold.job
    cycle.release(hold)
    if seats := fit(cycle, job):
        cycle.start(job, seats)
        return
    better = None if by is None else find(cycle, job, privilege, by, granted=hold)
    if better:
        grant(cycle, better)
    elif len(hold.seats) == job.shape.nodes:
        cycle.hold(hold)


def _restored(cycle: Cycle, claim: Claim) -> Hold | None:
    """The claim without any node that was withdrawn, or None if it has lapsed."""
    moving = cycle.tenants.get(claim.job)
    job = moving.job if moving and moving.stopping else cycle.snapshot.waiting.get(claim.job)
    if not job or len(claim.placement) != job.shape.nodes or (not moving and cycle.caps.objection(job)):
        return None
    hold = Hold(job, claim.at, {}, [], claim.reviewed_at)
    victims: dict[Tenant, None] = {}
    for slot in claim.placement:
        host, room = cycle.hosts.get(slot.node), (mask_of(slot.gpus), slot.cpus, slot.memory_mb)
        need = cycle.need(job, host, max(claim.at, cycle.now)) if host and host.open else None
        if not host or not need or room[0] & ~need.suitable or not need.fits(room):
            continue
        here = [one for one, held in host.tenants.items() if held[0] & room[0] or one.job.id in claim.victims]
        if all(one.stopping or one.ripe_at <= max(claim.at, cycle.now) for one in here):
            hold.seats[host] = room
            victims.update(dict.fromkeys(here))
    hold.victims = list(victims)
    if cycle.policy.preemptions_paused and not all(tenant.stopping for tenant in victims):
        return None
    if moving and not hold.seats:
        return None
    if len(victims) < len(claim.victims) and hold.at > cycle.now:
        hold.reviewed_at = -NEVER
    return hold


def _may_begin(cycle: Cycle, hold: Hold) -> bool:
    until = _gives_way_at(cycle, hold)
    return all(covers(host.room(until), room) for host, room in hold.seats.items())


def _still_sound(cycle: Cycle, hold: Hold, spared: Tenant | None = None) -> bool:
    """Whether its victims' exits would let it begin."""
    until, leaving = _gives_way_at(cycle, hold), set(hold.victims) - {spared}
    hosts = hold.seats if spared is None else [host for host in spared.hosts if host in hold.seats]
    return all(covers(host.room(until, leaving & host.tenants.keys()), hold.seats[host]) for host in hosts)


def _needed(cycle: Cycle, hold: Hold) -> list[Tenant]:
    """Spare those who were in the way only of CPUs or memory that have since come free."""
    for tenant in reversed(hold.victims.copy()):
        if not tenant.stopping and _still_sound(cycle, hold, spared=tenant):
            hold.victims.remove(tenant)
    return hold.victims


def _gives_way_at(cycle: Cycle, hold: Hold) -> int:
    return cycle.now + max(tenure(hold.job, cycle.policy), 1)
