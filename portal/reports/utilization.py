"""GPUs in use over time, by budget."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from django.utils import timezone
from plotly import graph_objects as go

from budgets import access
from budgets.models import ChargeKind, Cluster, User
from portal.reports import charts
from scheduler.models import Attempt

POINTS = 120
OTHERS, UNBUDGETED = "Other projects", "Unbudgeted"


def utilization(user: User, cluster: Cluster, length: timedelta, now: datetime) -> charts.Chart:
    """Projects that the user may not see, and all but the busiest, are added together."""
    start, step = now - length, length / POINTS
    paths = dict(access.visible(user).values_list("pk", "path"))
    series: dict[str, list[float]] = defaultdict(lambda: [0.0] * POINTS)
    for project, budgeted, first, last, rate in _intervals(cluster, start, now):
        points = series[paths.get(project, OTHERS) if budgeted else UNBUDGETED]
        left, right = max(0.0, (first - start) / step), min(POINTS, (last - start) / step)
        for point in range(int(left), min(POINTS, int(right) + 1)):
            points[point] += rate * max(0.0, min(right, point + 1) - max(left, point))

    projects = sorted(series.keys() - {OTHERS, UNBUDGETED}, key=lambda path: -sum(series[path]))
    for path in projects[len(charts.PALETTE) :]:
        series[OTHERS] = [a + b for a, b in zip(series[OTHERS], series.pop(path), strict=True)]
    names = sorted(projects[: len(charts.PALETTE)]) + [name for name in (OTHERS, UNBUDGETED) if name in series]
    times = [timezone.localtime(start + step * point).replace(microsecond=0) for point in range(POINTS)]
    colours = {**dict(zip(names, charts.PALETTE, strict=False)), OTHERS: "#64748b", UNBUDGETED: charts.GREY}
    traces = [
        go.Scatter(
            x=times,
            y=[round(gpus, 2) for gpus in series[name]],
            name=charts.label(name),
            stackgroup="gpus",
            line={"width": 0, "shape": "hv", "color": colours[name]},
            fillcolor=colours[name],
        )
        for name in names
    ]
    figure = charts.figure(traces, y="GPUs", hovermode="x unified", showlegend=True)
    installed = sum(node.gpus for node in cluster.nodes.filter(retired=False))
    figure.add_hline(installed, line={"dash": "dot", "color": charts.GREY}, annotation_text=f"{installed} installed")
    rows = [[time, *(round(series[name][point], 2) for name in names)] for point, time in enumerate(times) if names]
    return charts.Chart("GPUs in use", figure, ["From", *names], rows, "The mean over each step, as charged.")


def _intervals(
    cluster: Cluster, start: datetime, now: datetime
) -> Iterator[tuple[int, bool, datetime, datetime, float]]:
    charges = cluster.charges.filter(ended_at__gt=start, rate__gt=0)
    for project, kind, first, last, rate in charges.values_list("budget_id", "kind", "started_at", "ended_at", "rate"):
        yield project, kind != ChargeKind.UNBUDGETED, first, last, rate
    for attempt in Attempt.objects.filter(cluster=cluster, ended_at=None).select_related("job"):
        yield attempt.job.project_id, attempt.job.min_runtime > 0, attempt.started_at or now, now, attempt.rate
