"""The waiting jobs, filed so that a cycle can pass over a thousand like jobs in one step."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

from msgspec import Struct

from scheduler.engine.model import Job, Queue, Shape


class Kind(Struct, frozen=True, cache_hash=True):
    """Jobs of one kind differ only in their turn: if the first cannot start, none can."""

    project: int
    user: str
    queue: Queue
    shape: Shape
    min_runtime: int
    time_limit: int | None
    grace: int
    ranked: bool
    avoid: tuple[str, ...]
    replaces: int | None

    @classmethod
    def of(cls, job: Job) -> "Kind":
        terms = job.min_runtime, job.time_limit, job.grace, job.ranked, job.avoid, job.replaces
        return cls(job.project, job.user, job.queue, job.shape, *terms)


def turn(job: Job) -> tuple[int, int, int]:
    """The order of one user's jobs."""
    return -job.priority, job.submitted_at, job.id


class Backlog:
    """Build one for each cycle, or keep one up to date with `add` and `remove`."""

    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        self._jobs: dict[int, Job] = {}
        self.kinds: dict[Kind, list[Job]] = {}
        self.interrupted: dict[int, Job] = {}
        for job in sorted(jobs, key=turn):
            self._note(job).append(job)

    def add(self, job: Job) -> None:
        insort(self._note(job), job, key=turn)

    def remove(self, job_id: int) -> Job:
        job = self._jobs.pop(job_id)
        self.interrupted.pop(job_id, None)
        kind = Kind.of(job)
        like = self.kinds[kind]
        del like[bisect_left(like, turn(job), key=turn)]
        if not like:
            del self.kinds[kind]
        return job

    def get(self, job_id: int) -> Job | None:
        return self._jobs.get(job_id)

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs.values())

    def __len__(self) -> int:
        return len(self._jobs)

    def _note(self, job: Job) -> list[Job]:
        self._jobs[job.id] = job
        if job.interrupted_on:
            self.interrupted[job.id] = job
        return self.kinds.setdefault(Kind.of(job), [])
