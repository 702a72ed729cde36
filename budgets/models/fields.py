from django.core.validators import RegexValidator
from django.db import models

validate_name = RegexValidator(
    r"\A\w[\w.-]*\Z", "A name holds letters, digits, dots, dashes and underscores, and starts with a letter or digit."
)


class SecondsField(models.PositiveIntegerField[int, int]):
    """A duration in whole seconds. The admin shows and reads it as text, such as "1h 30m"."""


def one_of(field: str, choices: type[models.TextChoices]) -> models.CheckConstraint:
    """Makes the database, and not only the forms, refuse a value outside `choices`."""
    condition = models.Q(**{f"{field}__in": choices.values})
    return models.CheckConstraint(condition=condition, name=f"%(class)s_{field}_is_known")
