"""The scheduling policy as pure code: no database, clock or randomness. Start reading at `plan.py`."""

from scheduler.engine.backlog import Backlog
from scheduler.engine.board import Board
from scheduler.engine.decisions import Cause, Plan, Reason, Start, Stop, Wait, Waiting
from scheduler.engine.limits import check_shape, check_terms, default_min_runtime
from scheduler.engine.memory import Claim, Memory
from scheduler.engine.model import Attempt, Budget, Gpu, Job, Node, NodeState, Queue, Shape, Slot, Window
from scheduler.engine.plan import plan
from scheduler.engine.policy import Policy, Unit
from scheduler.engine.snapshot import Snapshot
from scheduler.engine.standings import Standing, standings
from scheduler.engine.usage import UsageBook

__all__ = [
    "Attempt",
    "Backlog",
    "Board",
    "Budget",
    "Cause",
    "Claim",
    "Gpu",
    "Job",
    "Memory",
    "Node",
    "NodeState",
    "Plan",
    "Policy",
    "Queue",
    "Reason",
    "Shape",
    "Slot",
    "Snapshot",
    "Standing",
    "Start",
    "Stop",
    "Unit",
    "UsageBook",
    "Wait",
    "Waiting",
    "Window",
    "check_shape",
    "check_terms",
    "default_min_runtime",
    "plan",
    "standings",
]
