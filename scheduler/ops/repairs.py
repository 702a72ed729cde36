"""From an empty node to one back in service, or to a person. Call these inside `cluster_transaction`."""

from datetime import datetime, timedelta

from django.db.models import Q, QuerySet

from budgets import audit
from budgets.units import format_duration
from executors.protocol import RepairReport, RepairState
from scheduler import drains
from scheduler.models import Drain, DrainKind, Node, NodeState, OpsSettings, Repair

KINDS = (DrainKind.HEALTH, DrainKind.MAINTENANCE)
LONGEST_DETAIL = 2000


def review(settings: OpsSettings, awake_since: datetime, now: datetime) -> None:
    """Time in which the portal itself was away counts against no step."""
    begun_by = now - timedelta(seconds=settings.repair_deadline)
    if awake_since <= begun_by:
        running = drains.running_repairs().filter(drain__node__cluster_id=settings.pk, started_at__lte=begun_by)
        for repair in running.select_related("drain__node"):
            detail = f"The step {repair.step} gave no result in {format_duration(settings.repair_deadline)}."
            _end(repair, False, detail, now)
            drains.quarantine(repair.drain.node, detail, now)
    in_hand = _automatic().filter(node__cluster_id=settings.pk, node__state__in=[NodeState.DRAINING, NodeState.DRAINED])
    for drain in in_hand.select_related("node", "maintenance"):
        _advance(drain, settings, now)


def take_in(node: Node, report: RepairReport | None, settings: OpsSettings, now: datetime) -> None:
    """Take the node's findings in first: an Xid logged during a step fails it."""
    if report is None or report.state is RepairState.RUNNING:
        return
    repair = drains.running_repairs().filter(drain__node=node, order=report.id).select_related("drain__node").first()
    if repair is None:
        return
    during = node.findings.filter(event=True, found_at__gt=repair.started_at).exclude(drain=None).first()
    if report.state is RepairState.HEALTHY and during:
        _end(repair, False, f"{during.code} came during {repair.step}.", now)
    else:
        _end(repair, report.state is RepairState.HEALTHY, report.detail[:LONGEST_DETAIL], now)
    drains.settle(repair.drain.node, now)
    _advance(repair.drain, settings, now)


def _automatic() -> QuerySet[Drain]:
    return Drain.objects.filter(Q(kind=DrainKind.HEALTH) | Q(maintenance__step__gt=""), ended_at=None)


def _advance(drain: Drain, settings: OpsSettings, now: datetime) -> None:
    node, tried = drain.node, list(drain.repairs.all())
    if tried and tried[-1].healthy:
        _return(drain, f"Healthy after {tried[-1].step}.", now)
    elif drain.maintenance and drain.maintenance.ended_at and not tried:
        _return(drain, "The maintenance ended before its turn.", now)
    elif drain.kind == DrainKind.HEALTH and len(relapses := _relapses(drain, settings)) > settings.relapse_limit:
        window = format_duration(settings.relapse_window)
        drains.quarantine(node, f"It fell sick {len(relapses) + 1} times in {window}, now with {drain.cause}.", now)
    elif not tried and _has_passed(drain):
        _return(drain, "The fault passed by itself.", now)
    elif _may_repair(drain):
        if (step := _next_step(drain, tried, settings)) is None:
            drains.quarantine(node, _why_nothing_is_left(drain, tried), now)
        elif not settings.repairs_paused:
            Repair.objects.create(drain=drain, step=step, started_at=now)
            drains.settle(node, now)
            audit.record(None, "node.repair", node, reason=drain.reason, after={"step": step})


def _has_passed(drain: Drain) -> bool:
    """An event never passes: only a repair answers it."""
    return drain.kind == DrainKind.HEALTH and not drain.findings.filter(Q(event=True) | Q(cleared_at=None)).exists()


def _may_repair(drain: Drain) -> bool:
    """Only an empty node, and never under the hands of somebody who has taken it out for their own work."""
    if not Node.objects.filter(pk=drain.node_id, state=NodeState.DRAINED).exists():
        return False
    return not drains.open_drains(drain.node).exclude(pk__in=_automatic()).exists()


def _relapses(drain: Drain, settings: OpsSettings) -> list[Drain]:
    """The node's recent returns to service, latest first, back to the last one that a person made."""
    since = drain.started_at - timedelta(seconds=settings.relapse_window)
    earlier = list(drain.node.drains.filter(kind=DrainKind.HEALTH, ended_at__gt=since).order_by("-pk"))
    return earlier[: next((place for place, each in enumerate(earlier) if each.ended_by_id), None)]


def _next_step(drain: Drain, tried: list[Repair], settings: OpsSettings) -> str | None:
    """After a relapse, the step that did not last is skipped, unless it is the strongest."""
    steps: list[str] = [drain.maintenance.step] if drain.maintenance else drain.node.repair_steps
    if tried:
        failed = {repair.step for repair in tried}
        return next((step for step in _after(tried[-1].step, steps) if step not in failed), None)
    relapses = [] if drain.maintenance else _relapses(drain, settings)
    if cure := Repair.objects.filter(drain__in=relapses, healthy=True).last():
        steps = _after(cure.step, steps) or steps[-1:]
    return steps[0] if steps else None


def _after(step: str, steps: list[str]) -> list[str]:
    return steps[steps.index(step) + 1 :] if step in steps else steps


def _why_nothing_is_left(drain: Drain, tried: list[Repair]) -> str:
    if not tried:
        return f"It has {drain.cause}, and no repair step is set up on it."
    failures = " ".join(f"{repair.detail or repair.step + ' failed'}".removesuffix(".") + "." for repair in tried)
    return f"Its {'repair of ' + drain.cause if drain.cause else 'maintenance'} failed: {failures}"


def _end(repair: Repair, healthy: bool, detail: str, now: datetime) -> None:
    repair.ended_at, repair.healthy, repair.detail = now, healthy, detail
    repair.save()


def _return(drain: Drain, reason: str, now: datetime) -> None:
    drains.close_drains(Drain.objects.filter(pk=drain.pk), reason, now)
