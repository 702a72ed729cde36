from django.db import models

from scheduler.models.attempts import Rank


class Tunnel(models.Model):
    """An owner's wish to reach a rank's terminal or port. It matters only until the rank's executor has heard of it."""

    rank = models.ForeignKey(Rank, models.CASCADE, related_name="tunnels")
    port = models.PositiveIntegerField(null=True, help_text="Empty for the terminal.")
    created_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"tunnel to {self.rank}"
