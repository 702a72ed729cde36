"""All that should exist on one executor's nodes."""

import json
from datetime import datetime

from cryptography.fernet import InvalidToken
from django.db.models import QuerySet

from budgets.locks import cluster_transaction
from budgets.sealing import unseal
from executors import protocol
from scheduler import transitions, wake
from scheduler.models import ClusterSettings, Drain, DrainKind, Ending, Executor, Job, Queue, Rank, RankPhase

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
        nodes=_node_orders(executor),
        interval=min(LONGEST_INTERVAL, settings.node_down_after / 5),
    )


def _node_orders(executor: Executor) -> list[protocol.NodeOrder]:
    ours = Drain.objects.filter(node__executor=executor, ended_at=None).exclude(kind=DrainKind.CORDON)
    closed = set(ours.values_list("node__name", flat=True))
    names = executor.nodes.values_list("name", flat=True)
    return [protocol.NodeOrder(name=name, closed=name in closed) for name in names]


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
                launches[rank.pk] = _launch(rank, peers, settings)
            except InvalidToken:
                detail = "Its environment cannot be read: the portal's secret key has changed since its submission."
                transitions.stop(rank.attempt, Ending.BAD_JOB, detail, now)
                wake.cycle(settings.cluster_id)
        Rank.objects.filter(pk__in=list(launches), phase=RankPhase.WAITING).update(phase=RankPhase.SENT)
    return launches


def _launch(rank: Rank, peers: list[Rank], settings: ClusterSettings) -> protocol.Launch:
    attempt, job = rank.attempt, rank.attempt.job
    return protocol.Launch(
        job=job.pk,
        number=attempt.number,
        name=job.name,
        command=["/bin/sh", "-c", job.command] if isinstance(job.command, str) else job.command,
        workdir=job.workdir,
        env=environment(job),
        account=job.user.unix_account,
        nodes=[peer.node.name for peer in peers],
        gpus=rank.gpus,
        cpus=rank.cpus,
        memory_mb=rank.memory_mb,
        min_runtime=attempt.protection,
        signal=job.signal,
        grace=job.grace,
        master_address=peers[0].address if rank.index else "",
        master_port=peers[0].port if rank.index else None,
        image=job.image,
        mounts=job.mounts,
        terminal=job.queue == Queue.INTERACTIVE,
        log_limit=settings.log_limit_mb * 2**20,
    )


def environment(job: Job) -> dict[str, str]:
    return json.loads(unseal(job.sealed_env)) if job.sealed_env else {}
