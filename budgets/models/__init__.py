from budgets.models.audit import AuditEntry
from budgets.models.clusters import Cluster
from budgets.models.ledger import Charge, ChargeKind
from budgets.models.notices import Notice, Topic
from budgets.models.shares import Allocation, Cap, Share
from budgets.models.tree import Budget, Membership, Role
from budgets.models.users import Token, User

__all__ = [
    "Allocation",
    "AuditEntry",
    "Budget",
    "Cap",
    "Charge",
    "ChargeKind",
    "Cluster",
    "Membership",
    "Notice",
    "Role",
    "Share",
    "Token",
    "Topic",
    "User",
]
