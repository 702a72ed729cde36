from django import forms
from django.contrib import admin
from django.http import HttpRequest

from budgets.finance import books, rates
from budgets.models import Closing, CostCode, Credit, Rate
from portal.admin.base import ReadOnlyAdmin, ReasonedAdmin, why
from portal.web.context import actor


@admin.register(Rate)
class RateAdmin(ReasonedAdmin):
    fields = list_display = ("first_day", "gpu_model", "price", "unbudgeted_price")

    def get_readonly_fields(self, request: HttpRequest, obj: Rate | None = None) -> tuple[str, ...]:
        return ("first_day", "gpu_model") if obj else ()

    def save_model(self, request: HttpRequest, obj: Rate, form: forms.BaseForm, change: bool) -> None:
        obj.pk = rates.set_rate(
            actor(request), obj.gpu_model, obj.first_day, obj.price, obj.unbudgeted_price, why(form)
        ).pk


@admin.register(CostCode)
class CostCodeAdmin(ReasonedAdmin):
    fields = list_display = ("budget", "code")
    list_select_related = ("budget",)
    search_fields = ("budget__path", "code")

    def get_readonly_fields(self, request: HttpRequest, obj: CostCode | None = None) -> tuple[str, ...]:
        return ("budget",) if obj else ()

    def save_model(self, request: HttpRequest, obj: CostCode, form: forms.BaseForm, change: bool) -> None:
        books.set_cost_code(actor(request), obj.budget, obj.code, why(form))
        obj.pk = CostCode.objects.get(budget=obj.budget).pk


@admin.register(Credit)
class CreditAdmin(ReadOnlyAdmin):
    fields = list_display = ("month", "budget", "amount", "reason", "author", "created_at")
    list_select_related = ("budget", "author")


@admin.register(Closing)
class ClosingAdmin(ReadOnlyAdmin):
    list_display = ("__str__", "at", "author")
    list_select_related = ("author",)
