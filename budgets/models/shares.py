from typing import cast

from django.db import models
from django.utils import timezone

from budgets.models.clusters import Cluster
from budgets.models.tree import Budget
from budgets.models.users import User


class Allocation(models.Model):
    """One decision on how a parent's time is divided. It stands until a later one starts."""

    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="allocations")
    parent = models.ForeignKey(
        Budget,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="allocations",
        help_text="Leave empty to divide the whole cluster.",
    )
    author = models.ForeignKey(User, models.PROTECT, related_name="+")
    reason = models.CharField(max_length=500)
    created_at = models.DateTimeField(default=timezone.now)
    starts_at = models.DateTimeField(default=timezone.now)
    cancelled = models.BooleanField(default=False, help_text="Called off before it started.")

    class Meta:
        ordering = ["-starts_at", "-id"]

    def __str__(self) -> str:
        return f"{self.parent or 'the top level'} on {self.cluster}"

    @property
    def division(self) -> str:
        return ", ".join(sorted(f"{share.budget.name} {share.percent.normalize():f}%" for share in self.shares.all()))


class Share(models.Model):
    allocation = models.ForeignKey(Allocation, models.CASCADE, related_name="shares")
    budget = models.ForeignKey(Budget, models.PROTECT, related_name="shares")
    percent = models.DecimalField(max_digits=7, decimal_places=4)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["allocation", "budget"], name="one_share_per_allocation"),
            models.CheckConstraint(condition=models.Q(percent__range=(0, 100)), name="share_is_a_percentage"),
        ]

    def __str__(self) -> str:
        return f"{self.budget}: {self.percent}%"


class Transfer(models.Model):
    """Points moved between siblings for a while, on top of whichever allocation stands. Its end undoes only itself."""

    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="transfers")
    parent = models.ForeignKey(
        Budget,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="transfers",
        help_text="Leave empty for the top budgets.",
    )
    author = models.ForeignKey(User, models.PROTECT, related_name="+")
    reason = models.CharField(max_length=500)
    created_at = models.DateTimeField(default=timezone.now)
    starts_at = models.DateTimeField(default=timezone.now)
    ends_at = models.DateTimeField(db_index=True)
    cancelled = models.BooleanField(default=False, help_text="Ended early, or called off before it started.")

    class Meta:
        ordering = ["-starts_at", "-id"]
        constraints = [
            models.CheckConstraint(condition=models.Q(ends_at__gte=models.F("starts_at")), name="transfer_is_forward")
        ]

    def __str__(self) -> str:
        return f"{self.parent or 'the top level'} on {self.cluster}"


class Shift(models.Model):
    """What a transfer adds to one share. Whatever its shifts do not balance comes from, or goes to, the unassigned."""

    transfer = models.ForeignKey(Transfer, models.CASCADE, related_name="shifts")
    budget = models.ForeignKey(Budget, models.PROTECT, related_name="shifts")
    points = models.DecimalField(max_digits=7, decimal_places=4)

    class Meta:
        ordering = ["-points", "id"]
        constraints = [models.UniqueConstraint(fields=["transfer", "budget"], name="one_shift_per_transfer")]

    def __str__(self) -> str:
        return f"{self.budget.name} {self.points.normalize():+f}"


class Cap(models.Model):
    """The most GPUs that a budget, or a user, may hold at once. Unlike a share, it can leave GPUs idle."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="caps")
    budget = models.ForeignKey(Budget, models.CASCADE, null=True, blank=True, related_name="caps")
    user = models.ForeignKey(User, models.CASCADE, null=True, blank=True, related_name="caps")
    gpus = models.PositiveIntegerField("GPUs")

    class Meta:
        verbose_name = "GPU cap"
        constraints = [
            models.UniqueConstraint(fields=["cluster", "budget"], name="one_cap_per_budget"),
            models.UniqueConstraint(fields=["cluster", "user"], name="one_cap_per_user"),
            models.CheckConstraint(
                condition=models.Q(budget=None) ^ models.Q(user=None),
                name="cap_has_one_holder",
                violation_error_message="A cap is for a budget or for a user.",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.budget or self.user} on {self.cluster}"

    @property
    def holder(self) -> Budget | User:
        return self.budget or cast(User, self.user)
