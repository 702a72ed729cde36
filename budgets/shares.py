"""How each parent's time on a cluster is divided among its children."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import ROUND_DOWN, Decimal

from django.utils import timezone

from budgets import access, audit
from budgets.errors import Invalid
from budgets.locks import tree_transaction
from budgets.models import Allocation, Budget, Cluster, Share, User
from budgets.units import parse_percent

FINEST = Decimal("0.0001")


def shares_at(cluster: Cluster, when: datetime) -> dict[int, Decimal]:
    """Percent of its parent, by budget id. A budget with no share is left out."""
    in_order = cluster.allocations.filter(starts_at__lte=when).order_by("starts_at", "id")
    latest = dict(in_order.values_list("parent_id", "id"))
    shares = Share.objects.filter(allocation__in=latest.values(), percent__gt=0)
    return dict(shares.values_list("budget_id", "percent"))


def fractions(budgets: Iterable[Budget], shares: Mapping[int, Decimal]) -> dict[int, float]:
    """Each budget's part of the whole cluster, from 0 to 1. `budgets` holds every ancestor, parents first."""
    parts: dict[int, float] = {}
    for budget in budgets:
        of_parent = 0.0 if budget.archived else float(shares.get(budget.pk, 0)) / 100
        parts[budget.pk] = of_parent * (parts[budget.parent_id] if budget.parent_id else 1.0)
    return parts


def allocate(
    actor: User, cluster: Cluster, parent: Budget | None, shares: Mapping[str, object], reason: str
) -> Allocation:
    """Set the shares of all `parent`'s children at once, by name. A child that is left out gets nothing."""
    with tree_transaction():
        access.require_manager(actor, parent, "parent")
        reason = audit.require_reason(reason)
        children = {child.name: child for child in Budget.objects.filter(parent=parent, archived=False)}
        percents = {}
        for name, value in shares.items():
            if name not in children:
                known = ", ".join(sorted(children)) or "none"
                raise Invalid(f'{parent or "the top level"} has no child "{name}": its children are {known}', "shares")
            try:
                percents[children[name]] = parse_percent(value).quantize(FINEST, ROUND_DOWN)
            except ValueError as error:
                raise Invalid(f"{name}: {error}", "shares") from error
        if (total := sum(percents.values(), Decimal(0))) > 100:
            raise Invalid(f"the shares add up to {total.normalize():f}%, which is over 100%", "shares")
        return _write(actor, cluster, parent, percents, reason)


def withdraw(actor: User, budget: Budget, reason: str) -> None:
    """Leave the share of a budget that is leaving its parent unassigned, on every cluster."""
    for cluster in Cluster.objects.all():
        percents = _of_children(cluster, budget.parent)
        if percents.pop(budget, None):
            _write(actor, cluster, budget.parent, percents, reason[: audit.LONGEST_REASON])


def _of_children(cluster: Cluster, parent: Budget | None) -> dict[Budget, Decimal]:
    shares = shares_at(cluster, timezone.now())
    return {child: shares[child.pk] for child in Budget.objects.filter(parent=parent) if child.pk in shares}


def _write(
    actor: User, cluster: Cluster, parent: Budget | None, percents: Mapping[Budget, Decimal], reason: str
) -> Allocation:
    before, after = _by_name(_of_children(cluster, parent)), _by_name(percents)
    allocation = Allocation.objects.create(cluster=cluster, parent=parent, author=actor, reason=reason)
    Share.objects.bulk_create(
        Share(allocation=allocation, budget=budget, percent=percent) for budget, percent in percents.items()
    )
    audit.record(actor, "shares.set", allocation, budget=parent, reason=reason, before=before, after=after)
    return allocation


def _by_name(percents: Mapping[Budget, Decimal]) -> dict[str, float]:
    return {budget.name: float(percent) for budget, percent in percents.items()}
