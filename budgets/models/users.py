from functools import cached_property

from django.contrib.auth.models import AbstractUser
from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone


class User(AbstractUser):
    """A superuser is an admin, and may do everything. Roles on budgets are `Membership` rows."""

    is_operator = models.BooleanField("operator", default=False, help_text="May drain nodes and stop any job.")
    unix_account = models.CharField(
        max_length=64,
        blank=True,
        validators=[RegexValidator(r"\A[A-Za-z_][A-Za-z0-9_.@-]*\Z", "This is not a Unix account name.")],
        help_text="The account that this user's jobs run as, on executors that run as root.",
    )
    default_project = models.ForeignKey("Budget", models.SET_NULL, null=True, blank=True, related_name="+")

    @property
    def operates(self) -> bool:
        return self.is_operator or self.is_superuser

    @cached_property
    def may_administer(self) -> bool:
        """Managers use the admin too, for their own branches."""
        return self.is_active and (self.is_superuser or self.memberships.filter(role="manager").exists())


class Token(models.Model):
    """An API token. Only its hash is kept."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100, blank=True)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    expires_at = models.DateTimeField()
    last_used_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.name or f"token {self.pk}"
