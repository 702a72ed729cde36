"""What people do to a job after submitting it."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.utils import timezone

from budgets import audit
from budgets.access import require_manager
from budgets.errors import Conflict, Forbidden
from budgets.locks import cluster_transaction
from budgets.models import User
from executors.protocol import DRAIN_TASK
from scheduler import access, transitions, wake
from scheduler.models import Hold, Job, JobState


def cancel(actor: User, job: Job, reason: str = "") -> None:
    """Cancelling twice is harmless. Inside its minimum runtime only its owner or an operator may stop a job."""
    with _changing(actor, job, "job.cancel", reason):
        if job.finished and job.state != JobState.CANCELLED:
            raise Conflict(f"{job} has already ended, as {job.state}")
        now, attempt = timezone.now(), job.live_attempt
        if attempt and attempt.is_protected(now) and job.user_id != actor.pk and not actor.operates:
            raise Forbidden(f"{job} is inside its minimum runtime: only its owner or an operator may stop it")
        transitions.cancel(job, _by("Cancelled", actor, reason), now)
        wake.executors(DRAIN_TASK, [attempt.pk] if attempt else [])


def hold(actor: User, job: Job, reason: str = "") -> None:
    with _changing(actor, job, "job.hold", reason):
        if not transitions.hold(Job.objects.filter(pk=job.pk), Hold.PERSON, _by("Held", actor, reason)):
            raise Conflict(f"only a queued job can be held, and {job} is {job.get_state_display().lower()}")


def release(actor: User, job: Job) -> None:
    with _changing(actor, job, "job.release"):
        if job.hold == Hold.STANDING:
            raise Conflict(f"{job} is released by itself when the cause is gone. {job.reason}")
        if not transitions.release(Job.objects.filter(pk=job.pk), timezone.now()):
            raise Conflict(f"{job} is not held: it is {job.get_state_display().lower()}")


def rank(actor: User, job: Job, ranked: bool, reason: str = "") -> None:
    """Put a job above the rest of its project, or take that back."""
    require_manager(actor, job.project)
    with _changing(actor, job, "job.rank" if ranked else "job.unrank", reason):
        Job.objects.filter(pk=job.pk).update(ranked=ranked)


@contextmanager
def _changing(actor: User, job: Job, action: str, reason: str = "") -> Iterator[None]:
    access.require_controller(actor, job)
    with cluster_transaction(job.cluster_id):
        job.refresh_from_db()
        before = job.state
        yield
        job.refresh_from_db()
        if job.user_id != actor.pk:
            audit.record(actor, action, job, budget=job.project, reason=reason, before=before, after=job.state)
        wake.cycle(job.cluster_id)


def _by(done: str, actor: User, reason: str) -> str:
    return f"{done} by {actor}: {reason}" if reason else f"{done} by {actor}."
