"""Each budget's figures as the engine sees them, for pages and reports."""

from msgspec import Struct

from scheduler.engine.board import Board
from scheduler.engine.policy import Policy
from scheduler.engine.snapshot import Snapshot
from scheduler.engine.usage import gpu_seconds


class Standing(Struct, frozen=True):
    share_gpus: float
    """Of the GPUs now in service, weighted by model."""
    floor_gpus: float
    held_gpus: float
    """By budgeted jobs that are not stopping."""
    usage: float
    """GPU-seconds in the window, the older ones counting less."""
    score: float | None
    """Lower goes first. Holding exactly its share for the whole window scores 1. None without a share."""


def standings(snapshot: Snapshot, policy: Policy, now: int) -> dict[int, Standing]:
    board = Board()
    board.set_up(snapshot, policy, now)
    steady = gpu_seconds(board.usage.running(now - policy.usage_window, now, 1)) + policy.look_ahead
    return {
        budget: Standing(
            branch.share,
            branch.floor,
            branch.held,
            branch.usage,
            branch.score() * branch.fraction / (branch.share * steady) if branch.share else None,
        )
        for budget, branch in board.shares.branches.items()
    }
