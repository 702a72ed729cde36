"""A parent's time as rings: its children, their children, and so on."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import cycle
from typing import Any

from budgets.models import Budget
from portal.reports import charts


def sunburst(parent: Budget | None, budgets: Sequence[Budget], percents: Mapping[int, Decimal]) -> dict[str, Any]:
    """A Plotly figure. `budgets` is in tree order. A gap in a ring is share that is unassigned.

    A slice's value is what its children leave of it. shares.js works the values out again as people type, from each
    slice's `customdata`: the child of `parent` that it lies under, and its part of that child.
    """
    root, colours = parent.pk if parent else None, cycle(charts.PALETTE)
    tops = sorted(
        (each for each in budgets if each.parent_id == root and not each.archived), key=lambda each: each.name
    )
    colour_of = {top.pk: next(colours) for top in tops}
    under, part = {top.pk: top.pk for top in tops}, {top.pk: 1.0 for top in tops}
    slices, left = list(tops), dict(part)
    for each in budgets:
        if each.parent_id in under and each.pk in percents:
            under[each.pk] = under[each.parent_id]
            part[each.pk] = left[each.pk] = part[each.parent_id] * float(percents[each.pk]) / 100
            left[each.parent_id] = max(0, left[each.parent_id] - part[each.pk])
            slices.append(each)
    values = [left[each.pk] * float(percents.get(under[each.pk], 0)) for each in slices]
    trace = {
        "type": "sunburst",
        "ids": ["root", *(str(each.pk) for each in slices)],
        "parents": ["", *("root" if each.parent_id == root else str(each.parent_id) for each in slices)],
        "labels": [charts.label(parent.name if parent else "All"), *(charts.label(each.name) for each in slices)],
        "values": [max(0, 100 - sum(values)), *values],
        "customdata": [None, *([under[each.pk], left[each.pk]] for each in slices)],
        "marker": {"colors": ["rgba(148,163,184,0.2)", *(colour_of[under[each.pk]] for each in slices)]},
        "hovertemplate": "%{label}: %{percentRoot:.1%} of the whole<extra></extra>",
        "maxdepth": 4,
        "sort": False,
    }
    return {"data": [trace], "layout": {"height": 340, "margin": {"l": 0, "r": 0, "t": 0, "b": 0}}}
