"""The whole queue in the order in which it would be served if every job got its GPUs.

A branch's score depends only on its own jobs, so the descent of order.py can be done here as one sort per level.
"""

from collections import defaultdict
from operator import itemgetter

from scheduler.engine.backlog import turn
from scheduler.engine.model import Job
from scheduler.engine.order import loads
from scheduler.engine.queues import Queues, unbudgeted_load
from scheduler.engine.rights import goes_first
from scheduler.engine.shares import ROUNDING, Branch

Entry = tuple[bool, float, float, int]
"""Whether it can wait, the score ahead of it, its size, and its id."""


def in_order(queues: Queues) -> list[int]:
    cycle = queues.cycle
    holds = sorted(cycle.holds.values(), key=lambda hold: (hold.at, hold.job.id))
    ahead = dict.fromkeys([*(hold.job.id for hold in holds if hold.job.id not in cycle.tenants), *queues.favoured])
    skipped = ahead.keys() | cycle.starts.keys()

    below: dict[Branch, list[Entry]] = defaultdict(list)
    for project, kinds in queues.budgeted.items():
        held, floor = project.held, project.floor + ROUNDING
        for job in _members_in_turn(queues, project, kinds, skipped):
            held += (size := cycle.size(job.shape))
            below[project].append((held > floor, 0, size, job.id))
    branches = {branch: None for project in queues.budgeted for branch in project.lineage}
    for branch in sorted(branches, key=lambda branch: (-len(branch.lineage), -branch.fraction, branch.path)):
        assert branch.parent
        score = branch.score()
        step = cycle.policy.look_ahead / branch.fraction if branch.fraction else 0
        above = below[branch.parent]
        for can_wait, _, size, job_id in _sorted(below[branch]):
            above.append((can_wait, score, size, job_id))
            score += size * step

    last: list[Entry] = []
    for project in sorted(queues.unbudgeted, key=lambda project: project.path):
        load = unbudgeted_load(cycle, project)
        for job in _members_in_turn(queues, project, queues.unbudgeted[project], skipped):
            last.append((True, load, 0, job.id))
            load += cycle.size(job.shape) * cycle.policy.look_ahead
    rest = [entry[3] for entries in (below[cycle.shares.root], last) for entry in _sorted(entries)]
    return [job_id for job_id in ahead if job_id not in cycle.starts] + rest


def _sorted(entries: list[Entry]) -> list[Entry]:
    entries.sort(key=itemgetter(1))
    entries.sort(key=itemgetter(0))
    return entries


def _members_in_turn(queues: Queues, project: Branch, kinds: list[list[Job]], skipped: set[int]) -> list[Job]:
    cycle = queues.cycle
    load = loads(cycle, project, {like[0].user for like in kinds}, budgeted=bool(kinds[0][0].min_runtime))
    overdue = queues.overdue(project.id)
    ordered: list[Job] = []
    for first in (True, False):
        jobs = [job for like in kinds if goes_first(like[0]) == first for job in like if job.id not in skipped]
        keyed = []
        for job in sorted(jobs, key=turn):
            keyed.append((-1 if job is overdue else load[job.user], job))
            load[job.user] += cycle.size(job.shape) * cycle.policy.look_ahead
        ordered += [job for _, job in sorted(keyed, key=itemgetter(0))]
    return ordered
