"""Creating and changing users. Only admins may."""

from typing import Any

from django.db import transaction

from budgets import access, audit
from budgets.errors import Invalid
from budgets.models import User


@transaction.atomic
def create_user(actor: User, username: str, password: str | None = None, **details: Any) -> User:
    """With no password, the user cannot sign in with one."""
    access.require_admin(actor)
    user = User(username=username, **details)
    user.set_password(password)
    audit.validate(user)
    if User.objects.filter(username__iexact=username).exists():
        raise Invalid(f'there is already a user "{username}"', "username")
    user.save()
    audit.record(actor, "user.create", user, after={name: str(value) for name, value in details.items()})
    return user


@transaction.atomic
def update_user(actor: User, user: User, *, reason: str = "", **changes: Any) -> User:
    """Deactivating a user also ends their tokens. The cycle then holds their queued jobs."""
    access.require_admin(actor)
    if user == actor and False in (changes.get("is_active"), changes.get("is_superuser")):
        raise Invalid("you cannot lock yourself out: ask another admin")
    user = User.objects.get(pk=user.pk)
    audit.save_changes(actor, "user.change", user, changes, reason=reason)
    if not user.is_active:
        user.tokens.all().delete()
    return user
