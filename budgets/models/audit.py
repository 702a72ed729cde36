from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.utils import timezone

from budgets.models.tree import Budget
from budgets.models.users import User


class AuditEntry(models.Model):
    at = models.DateTimeField(default=timezone.now, db_index=True)
    actor = models.ForeignKey(User, models.PROTECT, null=True, related_name="+", help_text="Empty: fairhour itself.")
    action = models.CharField(max_length=64, help_text='A noun and a verb: "shares.set", "node.drain".')
    subject = models.TextField()
    budget = models.ForeignKey(Budget, models.PROTECT, null=True, related_name="+")
    reason = models.TextField(blank=True)
    before = models.JSONField(null=True, encoder=DjangoJSONEncoder)
    after = models.JSONField(null=True, encoder=DjangoJSONEncoder)

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "audit entries"

    def __str__(self) -> str:
        return f"{self.action}: {self.subject}"
