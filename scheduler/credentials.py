"""Executors' tokens."""

from django.db import transaction

from budgets import access, audit, tokens
from budgets.errors import Conflict, Forbidden
from budgets.models import Cluster, User
from scheduler.models import Executor


@transaction.atomic
def issue_credential(actor: User, cluster: Cluster, name: str) -> str:
    """A token for the executor `name`, which is created if it is new. Its earlier token stops working."""
    access.require_operator(actor)
    executor = Executor.objects.filter(name=name).first() or Executor(name=name, cluster=cluster)
    if executor.cluster != cluster:
        raise Conflict(f'the executor "{name}" belongs to the cluster {executor.cluster}', "name")
    secret, executor.digest = tokens.new_secret("fhx")
    audit.validate(executor)
    executor.save()
    audit.record(actor, "executor.issue", executor)
    return secret


@transaction.atomic
def revoke_credential(actor: User, executor: Executor, reason: str = "") -> None:
    access.require_operator(actor)
    Executor.objects.filter(pk=executor.pk).update(digest=None)
    audit.record(actor, "executor.revoke", executor, reason=reason)


def check_credential(secret: str) -> Executor:
    if executor := Executor.objects.filter(digest=tokens.digest(secret)).first():
        return executor
    raise Forbidden("this executor token is unknown or was revoked")
