from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from budgets import access
from budgets.units import WEEK
from portal.web.context import actor, chosen_cluster
from scheduler import usage


def tree(request: HttpRequest) -> HttpResponse:
    cluster = chosen_cluster(request)
    uses, gpus = usage.recent_use(cluster, timezone.now()), usage.gpus_in_service(cluster)
    total = sum(use.gpu_seconds for use in uses.values() if use.budget.parent_id is None)
    rows = [
        {
            "use": uses[pk],
            "gpus": uses[pk].fraction * gpus,
            "weekly_gpu_seconds": uses[pk].fraction * gpus * WEEK,
            "share_percent": 100 * uses[pk].fraction,
            "use_percent": 100 * uses[pk].gpu_seconds / total if total else None,
        }
        for pk in access.visible(actor(request)).filter(archived=False).values_list("pk", flat=True)
        if pk in uses
    ]
    return render(request, "budgets/tree.html", {"cluster": cluster, "rows": rows, "gpus": gpus})
