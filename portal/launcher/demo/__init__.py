"""A made-up lab whose jobs are real processes, seconds long, on pretend GPUs."""

import random
import time
from pathlib import Path
from typing import Self

from django.conf import settings
from django.db import transaction

from budgets import shares, tree
from budgets.models import Budget, Cluster, Role, User
from portal.launcher import local
from scheduler import clusters
from scheduler.models import Job
from scheduler.models.jobs import WAITING
from scheduler.submission import JobRequest, submit

LAYOUT = "4x8"
SHARES = {
    "lab": 100,
    "lab/language": 50,
    "lab/language/pretrain": 60,
    "lab/language/evals": 40,
    "lab/perception": 50,
    "lab/perception/video": 50,
    "lab/perception/robotics": 50,
}
LOGINS = {
    "admin": {"is_superuser": True},
    "manager": {},
    "researcher": {},
    "viewer": {},
    "operator": {"is_operator": True},
}
ROLES = {"manager": Role.MANAGER, "researcher": Role.MEMBER, "viewer": Role.VIEWER}
PROJECTS = [path for path in SHARES if path.count("/") == 2]
MOST_WAITING = 6
SECONDS_BETWEEN_JOBS = 8


class Lab:
    """Its jobs end by themselves once the `with` block has."""

    def __init__(self) -> None:
        self._folder = settings.HOME / "checkpoints"
        self._dice = random.Random(0)
        self._next_at: float | None = None

    def __enter__(self) -> Self:
        self._folder.mkdir(exist_ok=True)
        (self._folder / "train.sh").write_text(Path(__file__).with_name("train.sh").read_text())
        (self._folder / "open").touch()
        return self

    def __exit__(self, *_: object) -> None:
        (self._folder / "open").unlink(missing_ok=True)

    @transaction.atomic
    def set_up(self) -> dict[str, str]:
        logins = {name: local.renew_login(name, is_active=True, **flags) for name, flags in LOGINS.items()}
        if not Cluster.objects.exists():
            _found(local.admin())
        return logins

    def live(self) -> None:
        """One project takes every node; then the others arrive, and take their shares back from it."""
        now = time.monotonic()
        if self._next_at is None:
            for _ in range(4):
                self._submit(PROJECTS[0], gpus=8, min_runtime=20, steps=150)
            self._next_at = now + 4
        elif now >= self._next_at and Job.objects.filter(state__in=WAITING).count() < MOST_WAITING:
            pick = self._dice.choice
            self._submit(pick(PROJECTS), pick((1, 2, 4, 4, 8)), pick((0, 15, 15, 30, 60)), pick((30, 60, 90, 150)))
            self._next_at = now + SECONDS_BETWEEN_JOBS

    def _submit(self, project: str, gpus: int, min_runtime: int, steps: int) -> None:
        request = JobRequest(
            project=project,
            cluster=local.CLUSTER,
            name=f"{self._dice.choice(('train', 'finetune', 'ablation', 'sweep'))}-{self._dice.randrange(100):02}",
            command=["sh", "train.sh", str(steps)],
            workdir=str(self._folder),
            gpus=gpus,
            min_runtime=min_runtime,
        )
        submit(User.objects.get(username="researcher"), request)


def _found(admin: User) -> None:
    cluster = clusters.create_cluster(admin, local.CLUSTER, "Pretend GPUs")
    budgets: dict[str, Budget] = {}
    for path in SHARES:
        parent, _, name = path.rpartition("/")
        budgets[path] = tree.create_budget(admin, name, budgets.get(parent))
    for above in (None, *budgets.values()):
        if children := {each.name: SHARES[each.path] for each in budgets.values() if each.parent == above}:
            shares.allocate(admin, cluster, above, children, "The demo's opening shares")
    for username, role in ROLES.items():
        tree.set_role(admin, budgets["lab"], User.objects.get(username=username), role)
