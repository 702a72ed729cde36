from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from portal.web.context import actor, page_of
from portal.web.forms import ReasonForm
from scheduler import access, control, logs
from scheduler.models import Job, Rank
from scheduler.models.jobs import LIVE, WAITING
from scheduler.outlook import Outlooks

LOG_TAIL = 200_000  # Bytes that a page shows.


def job_list(request: HttpRequest) -> HttpResponse:
    user, everyone = actor(request), request.GET.get("whose") == "all"
    jobs = access.visible_jobs(user) if everyone else user.jobs.all()
    context = {
        "everyone": everyone,
        "running": jobs.filter(state__in=LIVE).count(),
        "waiting": jobs.filter(state__in=WAITING).count(),
        "page": page_of(request, jobs.select_related("project", "user").prefetch_related("attempts")),
        "now": timezone.now(),
    }
    return render(request, "jobs/list.html", context)


def job_page(request: HttpRequest, pk: int) -> HttpResponse:
    user, outlooks = actor(request), Outlooks()
    job = get_object_or_404(access.visible_jobs(user).prefetch_related("attempts__ranks__node"), pk=pk)
    ranks = [rank for attempt in job.attempts.all() for rank in attempt.ranks.all()]
    chosen = [rank for rank in ranks if f"{rank.attempt.number}.{rank.index}" == request.GET.get("log")]
    context = {
        "job": job,
        "place": outlooks.place(job),
        "claimed_start": outlooks.claimed_start(job),
        "may_control": access.may_control(user, job),
        "may_read_log": access.may_read_log(user, job),
        "ranks": ranks,
        "shown": (chosen or [rank for rank in ranks if rank.index == 0] or [None])[-1],
        "now": timezone.now(),
    }
    return render(request, "jobs/detail.html", context)


def log(request: HttpRequest, pk: int, attempt: int, rank: int) -> StreamingHttpResponse:
    """The whole log, or with `?offset=` what a page lacks of its tail."""
    job = _job(request, pk)
    access.require_log_reader(actor(request), job)
    row, offset = get_object_or_404(Rank, attempt__job=job, attempt__number=attempt, index=rank), 0
    if "offset" in request.GET:
        asked = request.GET["offset"]
        offset = max(int(asked) if asked.isdecimal() and len(asked) < 18 else 0, row.log_size - LOG_TAIL)
    headers = {"X-Log-Offset": row.log_size, "X-Log-Ended": int(row.ended_at is not None)}
    return StreamingHttpResponse(logs.read(row, offset), "text/plain; charset=utf-8", headers=headers)


@require_POST
def cancel(request: HttpRequest, pk: int) -> HttpResponse:
    control.cancel(actor(request), job := _job(request, pk), ReasonForm(request.POST).read())
    return redirect(job)


@require_POST
def hold(request: HttpRequest, pk: int) -> HttpResponse:
    control.hold(actor(request), job := _job(request, pk), ReasonForm(request.POST).read())
    return redirect(job)


@require_POST
def release(request: HttpRequest, pk: int) -> HttpResponse:
    control.release(actor(request), job := _job(request, pk))
    return redirect(job)


def _job(request: HttpRequest, pk: int) -> Job:
    return get_object_or_404(access.visible_jobs(actor(request)), pk=pk)
