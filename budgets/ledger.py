"""Writing and summing the usage ledger. Write only inside `cluster_transaction`."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Sum

from budgets.models import Budget, Charge, ChargeKind, Cluster


@dataclass(frozen=True)
class Use:
    """An interval over which GPUs were held. Its ends fall on whole seconds."""

    cluster_id: int
    budget: Budget
    user_id: int | None
    started_at: datetime
    ended_at: datetime
    protected_until: datetime | None  # None: unbudgeted.
    rate: float
    gpu_model: str = ""
    queue: str = "batch"
    attempt_id: int | None = None
    note: str = ""


def charges_for(use: Use, ancestry: str) -> list[Charge]:
    """Unsaved rows for `use`, with protected and ripe time apart."""
    if use.protected_until is None:
        spans = [(ChargeKind.UNBUDGETED, use.started_at, use.ended_at)]
    else:
        ripe_at = min(max(use.protected_until, use.started_at), use.ended_at)
        spans = [(ChargeKind.PROTECTED, use.started_at, ripe_at), (ChargeKind.RIPE, ripe_at, use.ended_at)]
    return [
        Charge(
            cluster_id=use.cluster_id,
            budget=use.budget,
            ancestry=ancestry,
            user_id=use.user_id,
            attempt_id=use.attempt_id,
            kind=kind,
            queue=use.queue,
            gpu_model=use.gpu_model,
            started_at=start,
            ended_at=end,
            rate=use.rate,
            gpu_seconds=round(use.rate * (end - start).total_seconds()),
            note=use.note,
        )
        for kind, start, end in spans
        if end > start and use.rate
    ]


def charge(use: Use) -> None:
    """A negative rate credits the interval back."""
    Charge.objects.bulk_create(charges_for(use, ancestry_of(use.budget)))


def ancestry_of(budget: Budget) -> str:
    names = budget.path.split("/")
    paths = ["/".join(names[:depth]) for depth in range(1, len(names))]
    above = Budget.objects.filter(path__in=paths).order_by("level").values_list("pk", flat=True)
    return "/" + "".join(f"{pk}/" for pk in [*above, budget.pk])


def totals_since(cluster: Cluster, since: datetime) -> Counter[tuple[int, str]]:
    """GPU-seconds by (project id, kind). An interval that began before `since` counts only from then."""
    recent = cluster.charges.filter(ended_at__gt=since)
    whole = recent.filter(started_at__gte=since).values_list("budget_id", "kind").annotate(Sum("gpu_seconds"))
    totals = Counter({(budget_id, kind): seconds for budget_id, kind, seconds in whole})
    for row in recent.filter(started_at__lt=since):
        totals[row.budget_id, row.kind] += round(row.rate * (row.ended_at - since).total_seconds())
    return totals
