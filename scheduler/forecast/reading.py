"""What a forecast starts from. It takes no lock, so it cannot delay a cycle."""

from datetime import datetime, timedelta

from django.db.models import Q
from msgspec.structs import replace

from scheduler import engine
from scheduler.cycle.snapshot import read_snapshot
from scheduler.cycle.values import JOB_COLUMNS, engine_job
from scheduler.forecast.history import History, Past
from scheduler.models import CycleState, Job
from scheduler.models.jobs import UNFINISHED

REMEMBERED = timedelta(days=28)


def read_cluster(cluster_id: int, now: datetime) -> tuple[engine.Snapshot, engine.Policy]:
    state = CycleState.objects.select_related("cluster__settings").get(pk=cluster_id)
    return read_snapshot(state, now, exact=False).snapshot, state.cluster.settings.policy


def read_history(snapshot: engine.Snapshot, cluster_id: int, now: datetime, most: int) -> History:
    """The latest `most` jobs that have run or are waiting to."""
    second = int(now.timestamp())
    running = {attempt.job.id: second - attempt.started_at for attempt in snapshot.attempts}
    jobs = Job.objects.filter(
        Q(state__in=UNFINISHED) | Q(seconds_run__gt=0, ended_at__gt=now - REMEMBERED), cluster=cluster_id
    )
    rows = jobs.exclude(queue=engine.Queue.SERVICE).order_by("-id").values_list(*JOB_COLUMNS, "ended_at", named=True)
    past = [
        Past(
            replace(engine_job(row), time_limit=row.time_limit),
            row.seconds_run + running.get(row.id, 0),
            bool(row.ended_at),
        )
        for row in rows[:most]
        if row.seconds_run or row.id in running or snapshot.waiting.get(row.id)
    ]
    return History(past, second)
