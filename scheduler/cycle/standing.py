"""Holding queued jobs that their project or owner may no longer run, and releasing them when that passes."""

from datetime import datetime
from typing import Any

from django.db.models import BooleanField, ExpressionWrapper, Q, QuerySet

from budgets import shares
from budgets.compiled import compiled
from budgets.models import Budget, Cluster, User
from scheduler import transitions
from scheduler.elastic import pools
from scheduler.models import Hold, Job, JobState


def obstacle(project: Budget, cluster: Cluster, has_share: bool, budgeted: bool) -> str | None:
    """Why a job may not run in this project, if there is a reason."""
    if project.archived:
        return f"{project} is archived"
    if not project.is_leaf_node():
        return f"{project} has budgets under it, and jobs go to one of those"
    if budgeted and not has_share:
        return f"{project} has no share of {cluster}: ask its manager for one, or run unbudgeted with min_runtime 0"
    return pools.obstacle(project, cluster)


def review(cluster: Cluster, now: datetime) -> None:
    if not (groups := _groups(cluster)):
        return
    budgets = {budget.pk: budget for budget in Budget.objects.order_by("level")}
    parts = shares.fractions(budgets.values(), shares.shares_at(cluster, now))
    deactivated = set(User.objects.filter(is_active=False).values_list("pk", flat=True))
    for project_id, user_id, budgeted, state in groups:
        problem = obstacle(budgets[project_id], cluster, parts[project_id] > 0, budgeted)
        if user_id in deactivated:
            problem = "its owner's account is deactivated"
        if bool(problem) == (state == JobState.QUEUED):
            group = _waiting(cluster).filter(project_id=project_id, user_id=user_id, budgeted=budgeted)
            if problem:
                transitions.hold(group, Hold.STANDING, f"Held: {problem}.")
            else:
                transitions.release(group, now)


def _waiting(cluster: Cluster) -> QuerySet[Any]:
    jobs = Job.objects.filter(Q(state=JobState.QUEUED) | Q(state=JobState.HELD, hold=Hold.STANDING), cluster=cluster)
    return jobs.annotate(budgeted=ExpressionWrapper(Q(min_runtime__gt=0), BooleanField())).order_by()


@compiled
def _groups(cluster: Cluster) -> QuerySet[Job, Any]:
    return _waiting(cluster).values_list("project_id", "user_id", "budgeted", "state").distinct()
