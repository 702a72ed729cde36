"""Fitting a job on what is idle now."""

from scheduler.engine import topology
from scheduler.engine.board import Host, Seats
from scheduler.engine.cycle import Cycle
from scheduler.engine.hardware import Need
from scheduler.engine.model import Job


def fit(cycle: Cycle, job: Job) -> Seats | None:
    """The best place for the job among idle GPUs, claimed ones included if it would be gone in time."""
    shape = job.shape
    if shape.gpus > cycle.idle_gpus:
        return None
    until = cycle.gone_by(job, cycle.now)
    request = (shape, until, job.min_runtime, job.queue, job.avoid)
    if request in cycle.hopeless:
        return None
    needs = {
        host: need
        for host in (cycle.vacant if shape.gpus_per_node else cycle.open)
        if host.gpus.bit_count() >= shape.gpus_per_node
        and (need := cycle.need(job, host, cycle.now))
        and need.fits(host.room(until))
    }
    if not (hosts := _choose(cycle, job, needs)):
        cycle.hopeless.add(request)
        return None
    return {host: host.hardware.pick(needs[host], host.room(until)[0], host.claimed) for host in hosts}


def _choose(cycle: Cycle, job: Job, needs: dict[Host, Need]) -> list[Host]:
    count, levels = job.shape.nodes, cycle.policy.topology
    if len(needs) < count:
        return []
    hosts = sorted(needs, key=lambda host: _waste(cycle, job, host))
    if count == 1:
        return hosts[:1]
    arenas = sorted(topology.arenas(hosts, job.shape, levels), key=len)
    ways = [topology.gather(arena, count, levels) for arena in arenas]
    return min(ways, key=lambda way: topology.spread(way, levels), default=[])


def _waste(cycle: Cycle, job: Job, host: Host) -> tuple[int, ...]:
    """Lower is better: first use room that few other jobs could, then fit tightly, then let nodes ripen whole."""
    if not job.shape.gpus_per_node:
        return len(host.hardware.gpus), host.gpus.bit_count(), host.cpus
    restricted = host.node.set_aside or bool(host.gpus & host.claimed) or bool(host.node.maintenance)
    ripe_at = max([tenant.ripe_at for tenant in host.tenants], default=cycle.now)
    delay = cycle.now + job.min_runtime - max(ripe_at, cycle.now)
    return not restricted, host.gpus.bit_count(), max(delay, 0), -delay
