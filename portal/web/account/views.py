from django import forms
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.views import PasswordChangeView
from django.contrib.messages.views import SuccessMessageMixin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse_lazy
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from budgets import tokens
from portal.web.context import actor
from portal.web.forms import refusals_on


class TokenForm(forms.Form):
    name = forms.CharField(required=False, help_text="Where you will use it.")
    days = forms.IntegerField(label="Days until it expires", initial=tokens.DEFAULT_DAYS)


@never_cache
def account(request: HttpRequest) -> HttpResponse:
    user, form, secret = actor(request), TokenForm(request.POST or None), None
    if form.is_valid():
        with refusals_on(form):
            _, secret = tokens.issue_token(user, **form.cleaned_data)
    context = {"form": form, "secret": secret, "memberships": user.memberships.select_related("budget")}
    return render(request, "account/account.html", context)


@require_POST
def revoke(request: HttpRequest, pk: int) -> HttpResponse:
    tokens.revoke_token(actor(request), get_object_or_404(actor(request).tokens, pk=pk))
    return redirect("account")


class PasswordChange(SuccessMessageMixin[PasswordChangeForm], PasswordChangeView):
    template_name = "account/password.html"
    success_url = reverse_lazy("account")
    success_message = "Your password is changed."
