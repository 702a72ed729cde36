from django import forms
from django.conf import settings
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from budgets.models import AllowedPrefix
from portal.notifications import destinations
from portal.web.context import actor, page_of
from portal.web.forms import refusals_on


class DestinationForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="Such as: Team chat.")
    address = forms.CharField(
        widget=forms.TextInput({"autocomplete": "off", "spellcheck": "false"}),
        help_text="An Apprise address. It is stored encrypted, and not shown again.",
    )


@sensitive_post_parameters("address")
def overview(request: HttpRequest) -> HttpResponse:
    user, form = actor(request), DestinationForm(request.POST or None)
    if form.is_valid():
        with refusals_on(form):
            destinations.add(user, **form.cleaned_data)
            return redirect("notifications")
    context = {
        "tab": "notifications",
        "form": form,
        "destinations": list(destinations.of(user)),
        "topics": destinations.topics_for(user),
        "prefixes": AllowedPrefix.objects.all(),
        "has_mail_server": bool(settings.SMTP_URL),
        "page": page_of(request, user.notices.order_by("-pk")),
    }
    return render(request, "account/notifications.html", context)


@require_POST
@transaction.atomic
def choose_topics(request: HttpRequest) -> HttpResponse:
    for destination in destinations.of(user := actor(request)):
        if str(destination.pk) in request.POST.getlist("shown"):
            destinations.choose_topics(user, destination, request.POST.getlist(f"topics-{destination.pk}"))
    messages.success(request, "Your choices are saved.")
    return redirect("notifications")


@require_POST
def send_test(request: HttpRequest, pk: int) -> HttpResponse:
    destinations.send_test(actor(request), destination := get_object_or_404(actor(request).destinations, pk=pk))
    messages.success(request, f"A test goes out with the next message to {destination.name}.")
    return redirect("notifications")


@require_POST
def remove(request: HttpRequest, pk: int) -> HttpResponse:
    destinations.remove(actor(request), get_object_or_404(actor(request).destinations, pk=pk))
    return redirect("notifications")
