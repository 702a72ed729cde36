from django.urls import path

from portal.api.reports import views

urlpatterns = [
    path("reports/<slug:name>/", views.ReportTable.as_view(), name="report"),
    path("reports/<slug:name>/csv/", views.ReportFile.as_view(), name="report-csv"),
]
