from scheduler.models.attempts import Attempt, Ending, GpuHold, LogChunk, Outcome, Rank, RankPhase
from scheduler.models.clusters import ClusterSettings, CycleState, QueueOrder
from scheduler.models.figures import ClusterSample, Tally, TallyState
from scheduler.models.jobs import Hold, Job, JobState, Queue
from scheduler.models.nodes import Drain, DrainKind, Executor, Node, NodeState
from scheduler.models.whatifs import WhatIf, WhatIfState

__all__ = [
    "Attempt",
    "ClusterSample",
    "ClusterSettings",
    "CycleState",
    "Drain",
    "DrainKind",
    "Ending",
    "Executor",
    "GpuHold",
    "Hold",
    "Job",
    "JobState",
    "LogChunk",
    "Node",
    "NodeState",
    "Outcome",
    "Queue",
    "QueueOrder",
    "Rank",
    "RankPhase",
    "Tally",
    "TallyState",
    "WhatIf",
    "WhatIfState",
]
