"""From a request to a queued job. The form, the API and the command line all end here."""

import json
from dataclasses import asdict, dataclass, field

from django.db import IntegrityError, transaction
from django.utils import timezone
from django.utils.crypto import salted_hmac

from budgets import access, lookups, shares
from budgets.errors import Conflict, Forbidden, Invalid
from budgets.models import Budget, Cluster, User
from budgets.sealing import seal
from budgets.units import HOUR
from executors.protocol import Ability
from scheduler import engine, fates, wake
from scheduler.cycle.snapshot import engine_node, shape_of
from scheduler.cycle.standing import obstacle
from scheduler.models import Job, Queue

SIGNALS = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2")
LARGEST_ARGUMENT = 128_000  # Bytes. Linux starts no program with an argument or a variable much larger.
LARGEST_LAUNCH = 1_000_000  # Bytes of command and environment together.
INTERACTIVE_TIME, INTERACTIVE_IDLE = 4 * HOUR, HOUR  # The default limits.
_RANGES = {
    "nodes": (1, 100_000),
    "gpus": (0, 10_000),
    "cpus": (1, 100_000),
    "memory_mb": (1, 2**30),
    "time_limit": (1, 2**30),
    "idle_limit": (1, 2**30),
    "priority": (-(10**6), 10**6),
    "retries": (0, 100),
}
_LENGTHS = {"name": 200, "workdir": 4096, "image": 4096, "gpu_model": 200, "within": 100}


@dataclass(frozen=True, kw_only=True)
class JobRequest:
    """Durations are in seconds. `None` asks for the default. `Job` documents each field."""

    project: str
    command: list[str] | str
    cluster: str | None = None
    name: str = ""
    workdir: str = ""
    env: dict[str, str] = field(default_factory=dict)
    image: str = ""
    mounts: list[str] = field(default_factory=list)
    nodes: int = 1
    gpus: int = 1
    cpus: int | None = None
    memory_mb: int | None = None
    gpu_model: str = ""
    labels: dict[str, str] | None = None
    within: str = ""
    queue: str = Queue.BATCH
    min_runtime: int | None = None
    time_limit: int | None = None
    idle_limit: int | None = None
    signal: str = "TERM"
    grace: int | None = None
    priority: int = 0
    resumable: bool = True
    may_overlap: bool = True
    retries: int = 0


def submit(actor: User, request: JobRequest, idempotency_key: str | None = None) -> Job:
    """With a key, repeating the request returns the job that it first made."""
    if not idempotency_key:
        return _enqueue(prepare(actor, request))
    if len(idempotency_key) > 200 or not idempotency_key.isprintable():
        raise Invalid("an Idempotency-Key is at most 200 printable characters")
    # Keyed, because the request holds the job's environment.
    digest = salted_hmac(
        "fairhour.request", json.dumps(asdict(request), sort_keys=True), algorithm="sha256"
    ).hexdigest()
    earlier = Job.objects.filter(user=actor, idempotency_key=idempotency_key)
    if not earlier.exists():
        job = prepare(actor, request)
        job.idempotency_key, job.request_digest = idempotency_key, digest
        try:
            with transaction.atomic():
                return _enqueue(job)
        except IntegrityError:
            if not earlier.exists():  # Otherwise a twin request got there first.
                raise
    job = earlier.get()
    if job.request_digest != digest:
        raise Conflict(f"this Idempotency-Key was used for job {job.pk}, with another request")
    return job


def prepare(actor: User, request: JobRequest) -> Job:
    """The job that the request describes, checked and not yet saved."""
    _check_values(request)
    project = lookups.find_budget(actor, request.project, "project")
    if not actor.is_superuser and not access.joined(actor).filter(pk=project.pk).exists():
        raise Forbidden(f"you are not a member of {project}: ask its manager to add you", "project")
    cluster = lookups.find_cluster(request.cluster)
    policy, now = cluster.settings.policy, timezone.now()
    values = {name: value for name, value in vars(request).items() if name not in ("project", "cluster", "env")}
    job = Job(cluster=cluster, project=project, user=actor, submitted_at=now, queued_at=now, **values)
    job.reason = fates.UNPLANNED
    job.sealed_env = seal(json.dumps(request.env)) if request.env else ""
    job.signal = request.signal.upper().removeprefix("SIG")
    job.grace = policy.default_grace if request.grace is None else request.grace
    job.resumable = job.queue == Queue.SERVICE or (request.resumable and job.queue != Queue.INTERACTIVE)
    if job.queue == Queue.DEBUG and job.time_limit is None:
        job.time_limit = policy.debug_time_limit
    if job.queue == Queue.INTERACTIVE:
        job.time_limit, job.idle_limit = job.time_limit or INTERACTIVE_TIME, job.idle_limit or INTERACTIVE_IDLE
    if request.min_runtime is None:
        job.min_runtime = engine.default_min_runtime(policy, job.time_limit, project.default_min_runtime)
    _check_terms(job, policy)
    if problem := obstacle(project, cluster, _has_share(project, cluster), job.min_runtime > 0):
        raise Invalid(problem, "project")
    engine.check_shape(shape_of(job), [engine_node(node) for node in cluster.nodes.filter(retired=False)], policy)
    _check_abilities(job)
    return job


def _enqueue(job: Job) -> Job:
    job.save()
    wake.cycle(job.cluster_id)
    return job


def _has_share(project: Budget, cluster: Cluster) -> bool:
    percents = shares.shares_at(cluster, timezone.now())
    return all(pk in percents for pk in project.get_ancestors(include_self=True).values_list("pk", flat=True))


def _check_values(request: JobRequest) -> None:
    for name, (least, most) in _RANGES.items():
        value = getattr(request, name)
        if value is not None and not least <= value <= most:
            raise Invalid(f"{name} must be from {least:,} to {most:,}", name)
    for name, longest in _LENGTHS.items():
        if len(getattr(request, name)) > longest:
            raise Invalid(f"{name} is over {longest} characters", name)
    if request.queue not in Queue.values:
        raise Invalid(f'there is no queue "{request.queue}": choose from {", ".join(Queue.values)}', "queue")
    arguments = [request.command] if isinstance(request.command, str) else request.command
    if not arguments or not arguments[0].strip():
        raise Invalid("the command is empty", "command")
    for name in request.env:
        if not name or "=" in name:
            raise Invalid(f'"{name}" cannot be the name of an environment variable', "env")
    total = 0
    for name, texts in (("command", arguments), ("env", [f"{key}={value}" for key, value in request.env.items()])):
        sizes = [len(text.encode(errors="replace")) for text in texts]
        if max(sizes, default=0) > LARGEST_ARGUMENT:
            raise Invalid(f"one part of {name} is over {LARGEST_ARGUMENT:,} bytes: put it in a file", name)
        if (total := total + sum(sizes)) > LARGEST_LAUNCH:
            raise Invalid(f"command and env are over {LARGEST_LAUNCH:,} bytes together", name)


def _check_terms(job: Job, policy: engine.Policy) -> None:
    if job.signal not in SIGNALS:
        raise Invalid(f'"{job.signal}" is not a signal that a job may ask for: use {", ".join(SIGNALS)}', "signal")
    if job.queue == Queue.SERVICE and not job.project.allows_services:
        raise Invalid(f"{job.project} may not run services: a manager can grant that", "queue")
    engine.check_terms(
        policy,
        queue=engine.Queue(job.queue),
        shape=shape_of(job),
        min_runtime=job.min_runtime,
        time_limit=job.time_limit,
        grace=job.grace,
        idle_limit=job.idle_limit,
    )


def _check_abilities(job: Job) -> None:
    """The job could land on any node, so every executor of the cluster must be able to run it."""
    needs = [
        (job.nodes > 1, Ability.GANGS, "nodes", "run a job on several nodes"),
        (job.signal != "TERM", Ability.CHOSEN_SIGNAL, "signal", "send any signal but TERM"),
        (job.queue == Queue.INTERACTIVE, Ability.TERMINAL, "queue", "give a job a terminal"),
        (bool(job.image), Ability.IMAGE, "image", "run a container image"),
        (not job.image, Ability.NO_IMAGE, "image", "run a job without a container image"),
    ]
    executors = job.cluster.executors.filter(nodes__retired=False).exclude(digest=None).exclude(seen_at=None)
    for backend, abilities in executors.order_by().values_list("backend", "abilities").distinct():
        for needed, ability, name, words in needs:
            if needed and ability not in abilities:
                raise Invalid(f"the {backend} back end of {job.cluster} cannot {words}", name)
