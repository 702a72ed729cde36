"""What the admin shows and nobody edits."""

from django.contrib import admin

from budgets.models import AuditEntry, Charge
from portal.admin.base import ReadOnlyAdmin
from scheduler.models import Job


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


@admin.register(Job)
class JobAdmin(ReadOnlyAdmin):
    exclude = ("sealed_env", "idempotency_key", "request_digest")
    list_display = ("id", "name", "state", "project", "user", "nodes", "gpus", "submitted_at")
    list_filter = ("state", "queue")
    list_select_related = ("project", "user")
    search_fields = ("name", "project__path", "user__username")
