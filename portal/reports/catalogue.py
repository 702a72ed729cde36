"""Every report on a live cluster, by the name that the API gives it, in the page's order."""

from collections.abc import Callable

from portal.reports import breakdowns, utilization
from portal.reports.charts import Chart
from portal.reports.scope import Scope

REPORTS: dict[str, Callable[[Scope], Chart]] = {
    "use": utilization.use,
    "occupancy": utilization.occupancy,
    "kinds": utilization.kinds,
    "delivery": breakdowns.delivery,
    "demand": utilization.demand,
    "waits": breakdowns.waits,
    "fragmentation": utilization.fragmentation,
    "preemptions": utilization.preemptions,
    "users": breakdowns.users,
}
