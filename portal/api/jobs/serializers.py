from datetime import datetime
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from portal.api import fields
from scheduler import outlook
from scheduler.models import Attempt, Job, Outcome, Queue
from scheduler.submission import JobRequest


@extend_schema_field({"oneOf": [{"type": "array", "items": {"type": "string"}}, {"type": "string"}]})
class Command(serializers.Field[Any, Any, Any, Any]):
    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, str) or (isinstance(data, list) and all(isinstance(part, str) for part in data)):
            return data
        raise serializers.ValidationError("a command is a list of strings, or one string for the shell")

    def to_representation(self, value: Any) -> Any:
        return value


def _texts() -> serializers.CharField:
    return serializers.CharField(allow_blank=True, trim_whitespace=False)


class NewJob(fields.Input):
    """A field that is left out, or null, takes its default."""

    project = serializers.CharField(help_text="A path.")
    command = Command(help_text="A list, or a string for the shell.")
    cluster = serializers.CharField(help_text="May be left out when there is only one.")
    name = serializers.CharField(allow_blank=True)
    workdir = serializers.CharField(allow_blank=True, trim_whitespace=False, help_text="Default: the account's home.")
    env = serializers.DictField(child=_texts(), help_text="Stored encrypted, and never returned.")
    image = serializers.CharField(allow_blank=True)
    mounts = serializers.ListField(child=serializers.CharField(max_length=4096), max_length=100)
    nodes = serializers.IntegerField(help_text="Default 1.")
    gpus = serializers.IntegerField(help_text="Per node; default 1.")
    cpus = serializers.IntegerField(help_text="Per node; default: the GPUs' share of the node's.")
    memory_mb = fields.Megabytes(help_text="Per node; default: the GPUs' share of the node's.")
    gpu_model = serializers.CharField(allow_blank=True)
    labels = serializers.DictField(child=_texts(), help_text="Labels that its nodes must have.")
    within = serializers.CharField(allow_blank=True, help_text='A topology level, such as "rack", to stay inside.')
    queue = serializers.ChoiceField(Queue.choices)
    min_runtime = fields.Duration(help_text="0 is unbudgeted. Default: the time limit, or else the project's default.")
    time_limit = fields.Duration(help_text="Over all its attempts; default none.")
    idle_limit = fields.Duration()
    signal = serializers.CharField(help_text="Sent when it must stop; default TERM.")
    grace = fields.Duration(help_text="From the signal to SIGKILL.")
    priority = serializers.IntegerField(help_text="Orders your own jobs; higher goes first.")
    resumable = serializers.BooleanField(help_text="Requeue it after a preemption; default true.")
    may_overlap = serializers.BooleanField(help_text="Requeue it when its node is cut off; default true.")
    retries = serializers.IntegerField(help_text="Further attempts after a failure; default 0.")

    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        declared = super().get_fields()
        for name in declared.keys() - {"project", "command"}:
            declared[name].required, declared[name].allow_null = False, True
        return declared

    @classmethod
    def job_request(cls, data: Any) -> JobRequest:
        return JobRequest(**{name: value for name, value in cls.read(data).items() if value is not None})


class AttemptSerializer(serializers.ModelSerializer[Attempt]):
    nodes = serializers.ListField(source="node_names", child=serializers.CharField())
    outcome = serializers.ChoiceField(Outcome.choices, allow_null=True)

    class Meta:
        model = Attempt
        fields = ["number", "nodes", "started_at", "ended_at", "protected_until", "outcome", "detail", "exit_code"]


class JobSerializer(serializers.ModelSerializer[Job]):
    project = serializers.CharField()
    cluster = serializers.CharField()
    user = serializers.CharField()
    command = Command()
    protected_until = serializers.DateTimeField(source="live_attempt.protected_until", allow_null=True)
    estimated_start = serializers.SerializerMethodField()
    place = serializers.SerializerMethodField()
    attempts = AttemptSerializer(many=True)

    class Meta:
        model = Job
        fields = [
            *("id", "name", "state", "reason", "place", "estimated_start", "protected_until", "exit_code"),
            *("project", "cluster", "user", "command", "workdir", "image", "nodes", "gpus", "cpus", "memory_mb"),
            *("gpu_model", "queue", "min_runtime", "time_limit", "signal", "grace", "priority", "ranked", "resumable"),
            *("retries", "submitted_at", "ended_at", "attempts"),
        ]

    @property
    def outlooks(self) -> outlook.Outlooks:
        shared: dict[str, Any] = self.context  # By all the jobs of a list.
        outlooks: outlook.Outlooks = shared.setdefault("outlooks", outlook.Outlooks())
        return outlooks

    def get_estimated_start(self, job: Job) -> datetime | None:
        return self.outlooks.claimed_start(job)

    def get_place(self, job: Job) -> int | None:
        return self.outlooks.place(job)


class LogQuery(serializers.Serializer[Any]):
    attempt = serializers.IntegerField(required=False, min_value=1)
    rank = serializers.IntegerField(required=False, min_value=0)
    offset = serializers.IntegerField(
        required=False, min_value=0, max_value=2**62, help_text="Bytes to skip. It needs `attempt` and `rank`."
    )

    def validate(self, query: dict[str, int]) -> dict[str, int]:
        if "offset" in query and not {"attempt", "rank"} <= query.keys():
            raise serializers.ValidationError({"offset": "an offset needs both attempt and rank"})
        return query
