from django.db import models
from django.utils import timezone

from budgets.models.users import User


class Topic(models.TextChoices):
    START = "start", "A job starts"
    FINISH = "finish", "A job finishes"
    FAILURE = "failure", "A job fails or is held"
    PREEMPTION = "preemption", "A job is preempted"
    WARNING = "warning", "A job needs attention"
    BUDGET = "budget", "Budget requests and reviews"
    MAINTENANCE = "maintenance", "Planned maintenance"
    OPS = "ops", "A node needs a person"


class Notice(models.Model):
    """The outbox. A notice is written in the transaction of the change that it tells of, and delivered later."""

    topic = models.CharField(max_length=16, choices=Topic)
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="notices", help_text="Empty: for ops.")
    subject = models.TextField()
    body = models.TextField(blank=True)
    link = models.CharField(max_length=200, blank=True, help_text="A path in the portal.")
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.subject
