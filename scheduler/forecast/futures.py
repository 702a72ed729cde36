"""One likely future of a cluster, planned by the real engine.

A replay plans after every event, which costs seconds for each day of a busy cluster. A future plans at moments that lie
further and further apart, and moves each exit to one of them.
"""

from collections.abc import Iterator
from itertools import count
from random import Random

from msgspec.structs import replace

from scheduler.engine import Attempt, Backlog, Job, Plan, Policy, Queue, Snapshot, plan
from scheduler.engine.model import NEVER
from scheduler.forecast.history import LONGEST, History

ROUNDS = 3
"""Plans at one moment: what is stopped, or is over before the next moment, makes room for more."""


def steps(now: int, horizon: int, shortest: int, growth: float) -> Iterator[range]:
    """From each moment to the next. A step is the part `growth` of the time since `now`."""
    at = now
    while at <= now + horizon:
        yield range(at, at := at + max(shortest, round((at - now) * growth)))


class Future:
    def __init__(self, snapshot: Snapshot, policy: Policy, history: History, seed: int) -> None:
        self.starts: dict[int, int] = {}
        """When each job first started, of those that were waiting."""
        self.memory = snapshot.memory
        self._snapshot, self._policy, self._history, self._chance = snapshot, policy, history, Random(seed)
        self._waiting, self._usage = Backlog(snapshot.waiting), snapshot.usage.copy()
        self._asked = {job.id for job in snapshot.waiting}
        self._ids = count(max((attempt.id for attempt in snapshot.attempts), default=0) + 1)
        self._arrivals = history.arrivals(Random(seed))
        self._next = next(self._arrivals, None)
        self._work: dict[int, int] = {}
        self._live: dict[int, tuple[Attempt, int]] = {}
        for attempt in snapshot.attempts:
            self._live[attempt.id] = (
                attempt,
                history.now + self._work_left(attempt.job, history.now - attempt.started_at),
            )
        self._stopping = [attempt.id for attempt in snapshot.attempts if attempt.stopping]

    def advance(self, step: range) -> None:
        now = step.start
        while self._next and self._next.submitted_at <= now:
            self._arrive(self._next, len(step))
            self._next = next(self._arrivals, None)
        # An exit within the step happens at its start as often as it is nearer to that, which keeps the mean true.
        rounding = now + self._chance.random() * len(step) if now > self._history.now else now
        self._plan(now, rounding)
        # The jobs that we ask about wait for one another, so their own exits and claims keep their true times.
        while len(self.starts) < len(self._asked) and (now := self._next_exact(now)) < step.stop:
            self._plan(now, rounding)

    def _plan(self, now: int, rounding: float) -> None:
        self._release(now, rounding)
        for _ in range(ROUNDS):
            attempts = [attempt for attempt, _ in self._live.values()]
            seen = replace(
                self._snapshot, attempts=attempts, waiting=self._waiting, usage=self._usage, memory=self.memory
            )
            self._apply(plan(seen, self._policy, now), now)
            if not self._release(now, rounding):
                break

    def _next_exact(self, now: int) -> int:
        exits = [end for attempt, end in self._live.values() if attempt.job.id in self._asked]
        claims = [claim.at for claim in self.memory.claims if claim.job in self._asked and claim.at > now]
        return max(now + 1, min([*exits, *claims], default=NEVER))

    def _arrive(self, job: Job, step: int) -> None:
        """Of the jobs shorter than a step, a few stand for all."""
        work = self._work_left(job, 0)
        if work >= self._chance.random() * step:
            self._work[job.id] = max(work, step)
            self._waiting.add(job)

    def _work_left(self, job: Job, running: int) -> int:
        if job.queue == Queue.SERVICE:
            return LONGEST
        work = self._history.work_left(job, self._history.worked.get(job.id, running), self._chance)
        return work if job.time_limit is None else min(work, job.time_limit - running)

    def _apply(self, decided: Plan, now: int) -> None:
        self.memory = decided.memory
        self._stopping += [stop.attempt for stop in decided.stops]
        for start in decided.starts:
            job = self._waiting.remove(start.job)
            attempt = Attempt(next(self._ids), job, start.placement, now, start.protected_until, start.rate)
            self._live[attempt.id] = attempt, now + (self._work.pop(job.id, 0) or self._work_left(job, 0))
            if job.id in self._asked:
                self.starts.setdefault(job.id, now)

    def _release(self, now: int, rounding: float) -> bool:
        """End the attempts that are stopped or done. True if there were any."""
        done = {
            attempt.id
            for attempt, end in self._live.values()
            if end <= now or (end <= rounding and attempt.job.id not in self._asked)
        }
        ending = sorted({*self._stopping, *done})
        self._stopping.clear()
        for attempt, end in map(self._live.pop, ending):
            job = attempt.job
            terms = {"queue": job.queue, "budgeted": job.min_runtime > 0}
            self._usage.add(job.project, job.user, attempt.started_at, now, attempt.rate, **terms)  # type: ignore[arg-type]
            if attempt.id not in done and job.can_resume:
                limit = job.time_limit and max(1, job.time_limit - (now - attempt.started_at))
                self._work[job.id] = end - now
                self._waiting.add(replace(job, queued_at=now, time_limit=limit, interrupted_on=()))
        return bool(ending)
