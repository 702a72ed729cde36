"""Where a waiting job stands."""

from datetime import UTC, datetime
from functools import cache

from scheduler.models import CycleState, Job, JobState, QueueOrder


class Outlooks:
    """Make one for each request: it reads a cluster's queue once, however many of its jobs are shown."""

    def __init__(self) -> None:
        self._places = cache(_places)
        self._claims = cache(_claims)

    def place(self, job: Job) -> int | None:
        return self._places(job.cluster_id).get(job.pk) if job.state == JobState.QUEUED else None

    def claimed_start(self, job: Job) -> datetime | None:
        return self._claims(job.cluster_id).get(job.pk) if job.state == JobState.QUEUED else None


def _places(cluster_id: int) -> dict[int, int]:
    return {job_id: place for place, job_id in enumerate(QueueOrder.objects.get(pk=cluster_id).job_ids, 1)}


def _claims(cluster_id: int) -> dict[int, datetime]:
    claims = CycleState.objects.get(pk=cluster_id).memory.claims
    return {claim.job: datetime.fromtimestamp(claim.at, UTC) for claim in claims}
