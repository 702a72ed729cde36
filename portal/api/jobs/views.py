from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django_filters import rest_framework as filters
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api import fields
from portal.api.auth import actor
from portal.api.jobs.serializers import JobSerializer, LogQuery, NewJob
from scheduler import access, control, logs, submission
from scheduler.models import Job, JobState, Queue, Rank


class JobFilter(filters.FilterSet):
    state = filters.MultipleChoiceFilter(choices=JobState.choices, distinct=False)
    queue = filters.ChoiceFilter(choices=Queue.choices)
    project = filters.CharFilter("project__path")
    cluster = filters.CharFilter("cluster__name")
    user = filters.CharFilter("user__username")
    name = filters.CharFilter()


class Jobs(viewsets.ReadOnlyModelViewSet[Job]):
    queryset = Job.objects.none()
    serializer_class = JobSerializer
    filterset_class = JobFilter

    def get_queryset(self) -> QuerySet[Job]:
        jobs = access.visible_jobs(actor(self.request)).select_related("project", "cluster", "user")
        return jobs.prefetch_related("attempts__ranks__node") if self.action in ("list", "retrieve") else jobs

    @extend_schema(request=NewJob, parameters=[OpenApiParameter("Idempotency-Key", location="header")])
    def create(self, request: Request) -> Response:
        """Submit a job. Repeating a request with the same Idempotency-Key returns the job that it first made."""
        job = submission.submit(
            actor(request), NewJob.job_request(request.data), request.headers.get("Idempotency-Key")
        )
        return Response(JobSerializer(job).data, status=201)

    @extend_schema(request=fields.Reason)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        control.cancel(actor(request), job := self.get_object(), **fields.Reason.read(request.data))
        return Response(JobSerializer(job).data)

    @extend_schema(request=fields.Reason)
    @action(detail=True, methods=["post"])
    def hold(self, request: Request, pk: str) -> Response:
        control.hold(actor(request), job := self.get_object(), **fields.Reason.read(request.data))
        return Response(JobSerializer(job).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def release(self, request: Request, pk: str) -> Response:
        control.release(actor(request), job := self.get_object())
        return Response(JobSerializer(job).data)

    @extend_schema(request=fields.Reason)
    @action(detail=True, methods=["post", "delete"])
    def ranking(self, request: Request, pk: str) -> Response:
        """A manager puts a job above the rest of its project (POST), or takes that back (DELETE)."""
        job = self.get_object()
        control.rank(actor(request), job, request.method == "POST", **fields.Reason.read(request.data))
        return Response(JobSerializer(job).data)

    @extend_schema(parameters=[LogQuery], responses={(200, "text/plain"): str})
    @action(detail=True)
    def logs(self, request: Request, pk: str) -> StreamingHttpResponse:
        """Its output. With `attempt` and `rank`, the X-Log-Offset header gives the `offset` to ask for next."""
        job, query = self.get_object(), LogQuery(data=request.query_params)
        access.require_log_reader(actor(request), job)
        query.is_valid(raise_exception=True)
        wanted, columns = query.validated_data, {"attempt": "attempt__number", "rank": "index"}
        narrowed = {columns[name]: value for name, value in wanted.items() if name in columns}
        ranks = list(Rank.objects.filter(attempt__job=job, **narrowed))
        offset = wanted.get("offset", 0)
        response = StreamingHttpResponse(logs.read_all(ranks, offset), content_type="text/plain; charset=utf-8")
        if len(narrowed) == 2:
            response["X-Log-Offset"] = max([offset, *(rank.log_size for rank in ranks)])
        return response
