from budgets.models.audit import AuditEntry
from budgets.models.clusters import Cluster
from budgets.models.ledger import Charge, ChargeKind
from budgets.models.notices import Notice, Topic
from budgets.models.requests import Comment, RequestState, ShareRequest
from budgets.models.reviews import Cadence, Review, ReviewLine, ReviewSchedule, ReviewState
from budgets.models.shares import Allocation, Cap, Share, Shift, Transfer
from budgets.models.tree import Budget, Membership, Role
from budgets.models.users import Token, User

__all__ = [
    "Allocation",
    "AuditEntry",
    "Budget",
    "Cadence",
    "Cap",
    "Charge",
    "ChargeKind",
    "Cluster",
    "Comment",
    "Membership",
    "Notice",
    "RequestState",
    "Review",
    "ReviewLine",
    "ReviewSchedule",
    "ReviewState",
    "Role",
    "Share",
    "ShareRequest",
    "Shift",
    "Token",
    "Topic",
    "Transfer",
    "User",
]
