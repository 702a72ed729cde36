"""What a cluster's past jobs say about how long its present ones will run, and about the jobs still to come."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from operator import attrgetter
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from budgets.units import DAY, HOUR, WEEK
from scheduler.engine import Job

RECENT = 40
"""How many of the latest like jobs a run time is drawn from."""
FEWEST = 3
"""With fewer like jobs than this, less like ones are asked."""
LONGEST = 4 * WEEK


class Past(Struct, frozen=True):
    """A job as it was submitted, and what is known of it now."""

    job: Job
    worked: int
    """Seconds, over all its attempts so far."""
    ended: bool


def _likenesses(job: Job) -> tuple[Hashable, ...]:
    """From the most like to the least."""
    terms = job.min_runtime, job.queue
    return (*terms, job.project, job.user, job.shape.gpus), (*terms, job.project), terms


class History:
    def __init__(self, jobs: Iterable[Past], now: int) -> None:
        self.now = now
        self._past = sorted(jobs, key=lambda past: (past.job.submitted_at, past.job.id))
        self._submitted = [past.job.submitted_at for past in self._past]
        self.worked = {past.job.id: past.worked for past in self._past if not past.ended}
        like = defaultdict[Hashable, list[Past]](list)
        for past in self._past:
            if past.worked:
                for likeness in _likenesses(past.job):
                    like[likeness].append(past)
        self._like = {
            key: sorted(own[-RECENT * 4 ** (5 - len(key)) :], key=attrgetter("worked")) for key, own in like.items()
        }  # type: ignore[arg-type]

    def work_left(self, job: Job, worked: int, chance: Random) -> int:
        """A draw from the like jobs that ran for longer than this one has.

        One of those that still runs only shows that much, so the draw goes on from there (Kaplan and Meier's estimate).
        """
        total = worked
        while total < LONGEST:
            if (past := self._outlasting(job, total, chance)) is None:
                # With nothing to go by, a job is as likely to be in the first half of its life as in the second.
                total = round(max(total, (job.min_runtime or HOUR) / 2) / (1 - chance.random()))
                break
            total = past.worked
            if past.ended:
                break
        return max(1, min(total - worked, LONGEST))

    def arrivals(self, chance: Random) -> Iterator[Job]:
        """For each day to come, the jobs of one of the last seven. Their ids are negative."""
        days = min(WEEK, self.now - self._submitted[0]) // DAY if self._submitted else 0
        number = 0
        for ahead in range(LONGEST // DAY if days else 0):
            since = self.now - chance.randint(1, days) * DAY
            for past in self._past[bisect_left(self._submitted, since) : bisect_left(self._submitted, since + DAY)]:
                at, number = past.job.submitted_at - since + self.now + ahead * DAY, number - 1
                yield replace(past.job, id=number, submitted_at=at, queued_at=at, interrupted_on=())

    def _outlasting(self, job: Job, seconds: int, chance: Random) -> Past | None:
        for likeness in _likenesses(job):
            like = self._like.get(likeness, [])
            first = bisect_right(like, seconds, key=attrgetter("worked"))
            if len(like) - first >= FEWEST:
                return like[chance.randrange(first, len(like))]
        return None
