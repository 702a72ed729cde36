"""Opening a budget review: its evidence, and the shares that the evidence suggests."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import ROUND_DOWN, Decimal

from django.utils import timezone

from budgets import access, audit, outbox, reviews
from budgets.errors import Conflict, Invalid
from budgets.locks import tree_transaction
from budgets.models import Budget, Cluster, Topic, User
from budgets.models.reviews import Cadence, Review, ReviewLine, ReviewSchedule
from budgets.people import nearest_managers
from scheduler.figures import Figures, Period, Report
from scheduler.figures.values import COLUMNS

DAYS_TO_DECIDE = 7
MOST_GIVEN_UP = 0.5  # Of what went unused, so that one quiet period cannot wipe a project out.
TENTH = Decimal("0.1")


@dataclass(frozen=True)
class Proposal:
    percent: Decimal
    why: str


def open_review(
    actor: User | None,
    cluster: Cluster,
    parent: Budget | None,
    first_day: date,
    last_day: date,
    effective_on: date | None = None,
) -> Review:
    """`actor` is None when a schedule opens it."""
    if actor:
        access.require_manager(actor, parent, "parent")
    now = timezone.now()
    review = Review(cluster=cluster, parent=parent, first_day=first_day, last_day=last_day, opened_by=actor)
    review.effective_on = effective_on or now.date() + timedelta(days=DAYS_TO_DECIDE)
    report = Report(cluster, Period.of_days(first_day, last_day, now))
    if report.catching_up:
        raise Conflict("the figures for these days are being added up again: try in a few minutes")
    if not (present := reviews.replaced(review)):
        raise Invalid(f"{parent or 'the top level'} has no budgets under it to review", "parent")
    totals = report.totals([parent.pk if parent else None, *(child.pk for child in present)], (*COLUMNS, "waits"))
    figures = {child: totals[child.pk] for child in present}
    proposals = propose(present, figures, totals[parent.pk if parent else None].allotted)
    with tree_transaction():
        review.save()
        ReviewLine.objects.bulk_create(
            ReviewLine(
                review=review,
                budget=child,
                evidence=evidence(figures[child]),
                share=present[child],
                proposed=proposal.percent,
                decided=proposal.percent,
                why=proposal.why,
            )
            for child, proposal in proposals.items()
        )
        audit.record(actor, "review.open", review, budget=parent, after={"first_day": first_day, "last_day": last_day})
    return review


def open_scheduled() -> None:
    """Open the review of the last whole period for each schedule that is due, once."""
    today = timezone.now().date()
    for schedule in ReviewSchedule.objects.filter(next_on__lte=today).select_related("cluster", "parent"):
        every, parent = Cadence(schedule.every), schedule.parent
        end, length = reviews.period_start(every, today), reviews.LENGTHS[every]
        try:
            with tree_transaction():
                due = ReviewSchedule.objects.filter(pk=schedule.pk, next_on__lte=today)
                if due.update(next_on=end + length):
                    review = open_review(None, schedule.cluster, parent, end - length, end - timedelta(days=1))
                    subject = f"A draft review of {parent or 'the top level'} on {schedule.cluster} is ready"
                    outbox.notify(Topic.BUDGET, nearest_managers(parent), subject, link=review.get_absolute_url())
        except (Conflict, Invalid):
            continue  # It stays due, until its figures are in or it has something to review.


def evidence(figures: Figures) -> dict[str, int | None]:
    """Amounts are GPU-seconds, and the rest seconds. None is unknown."""
    waits = figures.waits_of()
    names = ("allotted", "owed", "received", "borrowed", "unmet", "unbudgeted", "held_idle", "mean_minimum", "mean_run")
    values = {name: getattr(figures, name) for name in names} | {"median_wait": waits.median, "p90_wait": waits.p90}
    return {name: None if value is None else round(value) for name, value in values.items()}


def propose(
    present: Mapping[Budget, Decimal], figures: Mapping[Budget, Figures], whole: float
) -> dict[Budget, Proposal]:
    """Move up to half of each unused share to the siblings that wanted more than theirs. The total stays the same.

    `whole` is the GPU-seconds that the parent was allotted. Those who want more gain in proportion to their shares,
    so that filling the queue with jobs wins no larger a part.
    """
    if not whole or not any(each.demand for each in figures.values()):
        return {child: Proposal(share, "There is no use to go by in this period.") for child, share in present.items()}
    wanted = {child: 100 * figures[child].demand / whole for child in present}
    gaps = {child: wanted[child] - float(share) for child, share in present.items()}
    spare = {child: -gap * MOST_GIVEN_UP for child, gap in gaps.items() if gap < 0 and figures[child].allotted}
    gains = _fill({child: gap for child, gap in gaps.items() if gap > 0}, present, sum(spare.values()))
    part_needed = sum(gains.values()) / sum(spare.values()) if spare else 0
    changes = {child: _tenths(gains.get(child, 0) - spare.get(child, 0) * part_needed) for child in present}
    _balance(changes)
    return {
        child: Proposal(share + changes[child], _why(wanted[child], float(share), changes[child], figures[child]))
        for child, share in present.items()
    }


def _fill(needs: Mapping[Budget, float], weights: Mapping[Budget, Decimal], pool: float) -> dict[Budget, float]:
    """Divide `pool` by weight, and nobody gets more than they need."""
    open_weights = {child: float(weights[child]) for child in needs if weights[child]}
    gains = {}
    for child in sorted(open_weights, key=lambda child: needs[child] / open_weights[child]):
        gains[child] = min(needs[child], pool * open_weights[child] / sum(open_weights.values()))
        pool -= gains[child]
        del open_weights[child]
    return gains


def _tenths(points: float) -> Decimal:
    return Decimal(f"{points:.6f}").quantize(TENTH, ROUND_DOWN)


def _balance(changes: dict[Budget, Decimal]) -> None:
    """Rounding leaves the gains and the losses a few tenths apart: trim the larger side."""
    while excess := sum(changes.values()):
        sign = 1 if excess > 0 else -1
        changes[max(changes, key=lambda child: sign * changes[child])] -= sign * TENTH


def _why(wanted: float, share: float, change: Decimal, figures: Figures) -> str:
    if not figures.allotted and not figures.demand:
        return "It had no share in this period, so there is nothing to go by."
    opening = f"Its jobs wanted {wanted:.0f}% of the parent's time, against a share of {share:g}%"
    if change > 0:
        return f"{opening}, so it gains {change} points that siblings left unused."
    if change < 0:
        return f"{opening}, so it gives {-change} points to siblings that wanted more."
    if abs(wanted - share) < 1:
        return f"{opening}, which fits."
    return f"{opening}, but no sibling {'left much unused' if wanted > share else 'needs the rest'}."
