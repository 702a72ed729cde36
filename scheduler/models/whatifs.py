from django.db import models
from django.utils import timezone

from budgets.models import Budget, Cluster, User
from budgets.models.fields import one_of


class WhatIfState(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class WhatIf(models.Model):
    """A replay of recent jobs under the present shares and under proposed ones. It changes nothing."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    parent = models.ForeignKey(Budget, models.CASCADE, null=True, related_name="+")
    author = models.ForeignKey(User, models.CASCADE, related_name="+")
    shares = models.JSONField(help_text="The proposed percent of each of the parent's children, by id.")
    created_at = models.DateTimeField(default=timezone.now)
    state = models.CharField(max_length=16, choices=WhatIfState, default=WhatIfState.QUEUED)
    progress = models.PositiveSmallIntegerField(default=0, help_text="From 0 to 100.")
    started_at = models.DateTimeField(null=True)
    since = models.DateTimeField(null=True, help_text="The replay runs from here to `created_at`.")
    jobs = models.PositiveIntegerField(null=True, help_text="How many were replayed.")
    projects = models.JSONField(default=list)
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["-id"]
        constraints = [one_of("state", WhatIfState)]

    def __str__(self) -> str:
        return f"what-if {self.pk}"

    @property
    def division(self) -> str:
        children = Budget.objects.filter(pk__in=list(self.shares)).order_by("name")
        return ", ".join(f"{child.name} {self.shares[str(child.pk)]:g}%" for child in children)

    @property
    def ended(self) -> bool:
        return self.state in (WhatIfState.SUCCEEDED, WhatIfState.FAILED)
