"""One cluster at one moment."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from scheduler.engine.backlog import Backlog
from scheduler.engine.memory import Memory
from scheduler.engine.model import Attempt, Budget, Node
from scheduler.engine.usage import UsageBook


class Snapshot(Struct, frozen=True):
    """The engine only reads it, and the order of its nodes, budgets and attempts makes no difference."""

    nodes: Sequence[Node]
    budgets: Sequence[Budget]
    """The whole tree. A job whose project is missing counts as having no share."""
    attempts: Sequence[Attempt] = ()
    waiting: Backlog = field(default_factory=Backlog)
    """Jobs that may start now: not those that are held, blocked or backing off."""
    usage: UsageBook = field(default_factory=UsageBook)
    """Ended attempts only."""
    memory: Memory = Memory()
    user_caps: Mapping[str, int] = {}
    """The most GPUs that a user may hold, where it differs from the policy's `user_gpu_cap`."""
