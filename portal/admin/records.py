"""What the admin shows and nobody edits."""

from django.contrib import admin
from django.db.models import Max, Q, QuerySet
from django.http import HttpRequest

from budgets.models import AuditEntry, Budget, Charge, User
from portal.admin.base import ReadOnlyAdmin
from scheduler.models import Job

NAMES_SEARCHED = 100_000


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnlyAdmin):
    list_display = ("at", "actor", "action", "subject", "reason")
    list_filter = ("at",)
    list_select_related = ("actor",)
    search_fields = ("action", "subject", "actor__username")


@admin.register(Charge)
class ChargeAdmin(ReadOnlyAdmin):
    list_display = ("started_at", "ended_at", "budget", "user", "kind", "gpu_seconds", "note")
    list_select_related = ("budget", "user")
    search_fields = ("budget__path", "user__username")
    search_help_text = "A project's whole path, or a user name."

    def get_search_results(
        self, request: HttpRequest, rows: QuerySet[Charge], term: str
    ) -> tuple[QuerySet[Charge], bool]:
        return rows.filter(_belonging_to(term, "budget")) if term else rows, False


@admin.register(Job)
class JobAdmin(ReadOnlyAdmin):
    exclude = ("sealed_env", "idempotency_key", "request_digest")
    list_display = ("id", "name", "state", "project", "user", "nodes", "gpus", "submitted_at")
    list_filter = ("state", "queue")
    list_select_related = ("project", "user")
    search_fields = ("name", "project__path", "user__username")
    search_help_text = (
        f"An id, a project's whole path, a user name, or part of a name in the last {NAMES_SEARCHED:,} jobs."
    )

    def get_search_results(self, request: HttpRequest, rows: QuerySet[Job], term: str) -> tuple[QuerySet[Job], bool]:
        if not (term := term.strip()):
            return rows, False
        newest = Job.objects.aggregate(last=Max("pk", default=0))["last"]
        found = _belonging_to(term, "project") | Q(name__icontains=term, pk__gt=newest - NAMES_SEARCHED)
        return rows.filter(found | Q(pk=int(term)) if term.isdecimal() and len(term) < 19 else found), False


def _belonging_to(term: str, budget_field: str) -> Q:
    """By id, which an index can find among millions of rows. A search through joins reads them all."""
    budgets = list(Budget.objects.filter(path=term.strip()).values_list("pk", flat=True))
    users = list(User.objects.filter(username=term.strip()).values_list("pk", flat=True))
    return Q(**{f"{budget_field}__in": budgets}) | Q(user__in=users)
