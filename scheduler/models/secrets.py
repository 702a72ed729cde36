from django.db import models
from django.utils import timezone

from budgets.models import User


class Secret(models.Model):
    """A value that its owner's jobs may ask for by name. Only a launch order ever holds it in the clear."""

    user = models.ForeignKey(User, models.CASCADE, related_name="secrets", db_index=False)
    name = models.CharField(max_length=100)
    sealed_value = models.TextField()
    set_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["user", "name"], name="secrets_are_named_once")]

    def __str__(self) -> str:
        return f"secret {self.name} of {self.user}"
