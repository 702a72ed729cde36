from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from budgets import access
from budgets.models import Cluster, User
from portal.web.context import actor
from portal.web.forms import DurationField, MegabytesField, PairsField, refusals_on
from scheduler import submission
from scheduler.models import Queue


class SubmitForm(forms.Form):
    name = forms.CharField(required=False)
    command = forms.CharField(
        widget=forms.Textarea(attrs={"rows": 3, "placeholder": "python train.py", "spellcheck": "false"}),
        help_text="Run by the shell, once on each node.",
    )
    gpus = forms.IntegerField(label="GPUs per node", initial=1, min_value=0)
    nodes = forms.IntegerField(initial=1, min_value=1)
    min_runtime = DurationField(
        label="Minimum runtime",
        required=False,
        help_text="Nobody can preempt it for this long, say 2h. Shorter ones start sooner. 0 is free, and unprotected.",
    )
    time_limit = DurationField(required=False, help_text="Over all its attempts. Empty: none.")
    resumable = forms.BooleanField(required=False, initial=True, label="Requeue it after a preemption")
    workdir = forms.CharField(label="Working directory", required=False, help_text="Empty: your home.")
    queue = forms.ChoiceField(choices=Queue.choices, required=False)
    priority = forms.IntegerField(required=False, help_text="Among your own jobs. Higher goes first.")
    cpus = forms.IntegerField(label="CPUs per node", required=False, help_text="Empty: your GPUs' share of the node.")
    memory_mb = MegabytesField(label="Memory per node", required=False, help_text="Say 64G. Empty: your GPUs' share.")
    env = PairsField(label="Environment", required=False, help_text="NAME=value on each line. Stored encrypted.")

    def __init__(self, user: User, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.projects = list(access.projects(user).values_list("path", flat=True))
        self.clusters = list(Cluster.objects.values_list("name", flat=True))
        self.fields["project"] = forms.ChoiceField(
            choices=[(path, path) for path in self.projects], initial=str(user.default_project)
        )
        self.fields["cluster"] = forms.ChoiceField(choices=[(name, name) for name in self.clusters], required=False)

    def clean_command(self) -> str:
        return str(self.cleaned_data["command"]).replace("\r\n", "\n")  # As browsers send line ends.

    def job_request(self) -> submission.JobRequest:
        return submission.JobRequest(
            **{name: each for name, each in self.cleaned_data.items() if each not in (None, "")}
        )


def submit(request: HttpRequest) -> HttpResponse:
    form = SubmitForm(actor(request), request.POST if request.method == "POST" else None)
    if form.is_valid():
        with refusals_on(form):
            return redirect(submission.submit(actor(request), form.job_request()))
    return render(request, "jobs/submit.html", {"form": form})
