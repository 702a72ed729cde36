"""Jobs as pages show them."""

from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import QuerySet

from scheduler.forecast.answers import Forecast
from scheduler.models import Job
from scheduler.outlook import Outlooks


class Row(NamedTuple):
    job: Job
    place: int | None
    forecast: Forecast | None
    tally: dict[str, int] | None  # Where the row stands for the job's whole group.


def with_details(jobs: QuerySet[Job]) -> QuerySet[Job]:
    return jobs.select_related("project", "user", "group").defer("sealed_env").prefetch_related("attempts")


def rows_of(jobs: Iterable[Job], folded: bool = False) -> list[Row]:
    outlooks = Outlooks(jobs := list(jobs))
    return [
        Row(
            job,
            outlooks.place(job),
            outlooks.forecast(job),
            outlooks.tallies[job.group_id] if folded and job.group_id else None,
        )
        for job in jobs
    ]
