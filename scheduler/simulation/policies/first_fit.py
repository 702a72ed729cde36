"""In order of arrival, every job that fits starts, on the first nodes with room. Nothing is ever reserved."""

from scheduler.engine import Plan, Policy, Snapshot
from scheduler.simulation.policies.board import Board, arrival, serve_all


def first_fit(snapshot: Snapshot, policy: Policy, now: int) -> Plan:
    board = Board(snapshot, now)
    serve_all(board.fitting(), arrival, lambda job: board.start(job, board.able(job.shape)))
    return board.plan()
