"""Gathering scattered idle GPUs, by moving small ripe jobs into the gaps on other nodes."""

from scheduler.engine import claims, topology
from scheduler.engine.cycle import Cycle
from scheduler.engine.decisions import Cause
from scheduler.engine.hardware import Need, Room
from scheduler.engine.model import Job, Queue
from scheduler.engine.pieces import Hold, Host, Tenant

Move = tuple[Tenant, Host, Room]


def repack(cycle: Cycle, job: Job) -> bool:
    """Claim whole places for the job and for each job moved, or change nothing."""
    policy, shape = cycle.policy, job.shape
    if not (policy.repacking and policy.preemption) or policy.preemptions_paused:
        return False
    request = ("repack", shape, cycle.may_use_set_aside(job), job.avoid)
    if shape.gpus_per_node < 2 or shape.gpus > cycle.idle_gpus or request in cycle.hopeless:
        return False
    gaps = [host for host in cycle.vacant if not host.holds]
    gaps.sort(key=lambda host: -host.gpus.bit_count())
    for arena in topology.arenas(gaps, shape, policy.topology):
        if _clear(cycle, job, arena, {host: host.room() for host in gaps}):
            return True
    cycle.hopeless.add(request)
    return False


def _clear(cycle: Cycle, job: Job, arena: list[Host], gaps: dict[Host, Room]) -> bool:
    hold = Hold(job, cycle.now, {}, [], cycle.now)
    moves: list[Move] = []
    for host in arena:
        need = cycle.need(job, host, cycle.now)
        if not need or gaps[host] != host.room() or (movers := _movers(cycle, job, host, need)) is None:
            continue
        left = {other: room for other, room in gaps.items() if other is not host and other not in hold.seats}
        found = [_move(cycle, tenant, left) for tenant in movers]
        if all(found):
            gaps.update(left)
            moves += filter(None, found)
            hold.victims += movers
            hold.seats[host] = host.hardware.pick(need, host.room(without=movers)[0], ~host.gpus)
            if len(hold.seats) == job.shape.nodes:
                claims.grant(cycle, hold, Cause.MOVED)
                for tenant, target, room in moves:
                    cycle.hold(Hold(tenant.job, cycle.now, {target: room}, [], cycle.now))
                return True
    return False


def _movers(cycle: Cycle, job: Job, host: Host, need: Need) -> list[Tenant] | None:
    """The tenants whose going makes room for one rank, largest first."""
    movers = [
        tenant
        for tenant in host.tenants
        if tenant.ripe_at <= cycle.now
        and not (tenant.stopping or tenant.claims)
        and tenant.job.can_resume
        and tenant.job.queue == Queue.BATCH
        and tenant.job.shape.nodes == 1
        and tenant.gpus < job.shape.gpus_per_node
    ]
    if not need.fits(host.room(without=movers)):
        return None
    movers.sort(key=lambda tenant: -tenant.gpus)
    for tenant in movers.copy():
        if need.fits(host.room(without=(rest := [other for other in movers if other is not tenant]))):
            movers = rest
    return movers


def _move(cycle: Cycle, tenant: Tenant, gaps: dict[Host, Room]) -> Move | None:
    """Take the tightest gap that holds it out of `gaps`."""
    for host in sorted(gaps, key=lambda host: gaps[host][0].bit_count()):
        gap = gaps[host]
        if (need := cycle.need(tenant.job, host, cycle.now + tenant.job.grace)) and need.fits(gap):
            room = host.hardware.pick(need, gap[0], 0)
            gaps[host] = gap[0] & ~room[0], gap[1] - room[1], gap[2] - room[2]
            return tenant, host, room
    return None
