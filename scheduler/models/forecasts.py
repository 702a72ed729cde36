from django.db import models

from budgets.models import Cluster


class QueueForecast(models.Model):
    """When a cluster's waiting jobs should start. It is a cache, which the next forecast replaces whole."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="forecast")
    made_at = models.DateTimeField()
    seconds_taken = models.FloatField()
    reach = models.PositiveIntegerField(help_text="How many seconds ahead it looked.")
    starts = models.JSONField(help_text="By job id: its earliest, expected and latest start in Unix time, or null.")
    left_out = models.PositiveIntegerField(default=0, help_text="Waiting jobs too far back to be followed.")

    def __str__(self) -> str:
        return f"forecast of {self.cluster}"
