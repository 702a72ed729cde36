from datetime import timedelta

from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render
from django.utils import timezone

from portal.reports.utilization import utilization
from portal.web.context import actor, chosen_cluster

PERIODS = {
    "10m": timedelta(minutes=10),
    "1h": timedelta(hours=1),
    "24h": timedelta(days=1),
    "7d": timedelta(days=7),
    "30d": timedelta(days=30),
}


def utilization_page(request: HttpRequest) -> HttpResponseBase:
    cluster, period = chosen_cluster(request), request.GET.get("period", "")
    period = period if period in PERIODS else "1h"
    chart = utilization(actor(request), cluster, PERIODS[period], timezone.now())
    if "csv" in request.GET:
        return chart.csv_response()
    context = {"cluster": cluster, "chart": chart, "periods": list(PERIODS), "period": period}
    return render(request, "reports/utilization.html", context)
