from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from portal.web import health, metrics

admin.autodiscover()

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="jobs:list"), name="home"),
    path("", include("portal.web.account.urls")),
    path("jobs/", include("portal.web.jobs.urls")),
    path("budgets/", include("portal.web.budgets.urls")),
    path("nodes/", include("portal.web.nodes.urls")),
    path("reports/", include("portal.web.reports.urls")),
    path("finance/", include("portal.web.finance.urls")),
    path("audit/", include("portal.web.audit")),
    path("import/", include("portal.web.imports")),
    path("healthz", health.healthz, name="healthz"),
    path("metrics", metrics.metrics, name="metrics"),
    path("api/v1/", include("portal.api.urls")),
    path("admin/", admin.site.urls),
]
