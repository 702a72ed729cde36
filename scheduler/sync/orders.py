"""All that should exist on one executor's nodes."""

from datetime import datetime

from django.db.models import QuerySet

from budgets.locks import cluster_transaction
from executors import protocol
from scheduler import terminals, transitions, wake
from scheduler.models import ClusterSettings, Ending, Executor, Rank, RankPhase
from scheduler.ops import loop
from scheduler.sync.launch import Unlaunchable, launch_of

LONGEST_INTERVAL = 5.0


def orders_for(executor: Executor, now: datetime) -> protocol.Orders:
    settings = ClusterSettings.objects.get(cluster_id=executor.cluster_id)
    alive = Rank.objects.filter(node__executor=executor).exclude(phase=RankPhase.EXITED)
    launches = _launches(alive, settings, now)
    columns = ("pk", "attempt_id", "index", "node__name", "phase", "attempt__stop_grace", "attempt__job__signal")
    ranks = [
        protocol.RankOrder(
            attempt=attempt_id,
            rank=index,
            node=node,
            launch=launches.get(pk) if grace is None else None,
            stop=None if grace is None else protocol.Stop(signal=signal, grace=grace),
        )
        for pk, attempt_id, index, node, phase, grace, signal in alive.values_list(*columns)
        if phase != RankPhase.WAITING and (phase != RankPhase.SENT or pk in launches or grace is not None)
    ]
    return protocol.Orders(
        version=protocol.VERSION,
        ranks=ranks,
        nodes=loop.node_orders(executor),
        tunnels=terminals.orders_for(executor, now) if ranks else [],
        interval=min(LONGEST_INTERVAL, settings.node_down_after / 5),
    )


def _launches(alive: QuerySet[Rank], settings: ClusterSettings, now: datetime) -> dict[int, protocol.Launch]:
    """By rank id. A rank is marked as sent before its order leaves, so that a stop waits for its executor's word."""
    unreported = alive.filter(phase__in=[RankPhase.WAITING, RankPhase.SENT], attempt__ending="")
    if not unreported.exists():
        return {}
    launches = {}
    with cluster_transaction(settings.cluster_id):
        ranks = list(unreported.select_related("attempt__job__user"))
        gangs: dict[int, list[Rank]] = {rank.attempt_id: [] for rank in ranks}
        for peer in Rank.objects.filter(attempt_id__in=list(gangs)).select_related("node"):
            gangs[peer.attempt_id].append(peer)
        for rank in ranks:
            peers = gangs[rank.attempt_id]
            if rank.index and peers[0].port is None:
                continue
            try:
                launches[rank.pk] = launch_of(rank, peers, settings)
            except Unlaunchable as problem:
                transitions.stop(rank.attempt, Ending.BAD_JOB, str(problem), now)
                wake.cycle(settings.cluster_id)
        Rank.objects.filter(pk__in=list(launches), phase=RankPhase.WAITING).update(phase=RankPhase.SENT)
    return launches
