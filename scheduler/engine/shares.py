"""The budget tree with this cycle's figures. Amounts of GPUs are in the units charged: weighted by model."""

from collections.abc import Iterable
from math import inf

from scheduler.engine.model import Budget
from scheduler.engine.policy import Policy
from scheduler.engine.usage import gpu_seconds

ROUNDING = 1e-6


class Branch:
    """A budget. Each figure includes those of the branches below."""

    def __init__(self, budget: Budget, parent: "Branch | None", share: float, policy: Policy) -> None:
        self.id, self.path, self.gpu_cap = budget.id, budget.path, budget.gpu_cap
        self.parent = parent
        self.children: list[Branch] = []
        self.projects: list[Branch] = []
        self.lineage: list[Branch] = [self, *parent.lineage] if parent else []
        """Itself and its ancestors, but for the root."""
        self.fraction: float = parent.fraction * budget.share / 100 if parent else 1.0
        self.share = share * self.fraction
        self.floor = self.share * policy.floor_percent / 100
        self.ceiling = self.share * policy.catch_up_ratio
        """One that was only ever brought back to its share would never make up for the times below it."""
        self._look_ahead = policy.look_ahead
        self.reset()

    def reset(self) -> None:
        self.lent_share = self.share
        """Its share once idle relatives have lent theirs."""
        self.usage = 0.0
        self.held = 0.0
        """Running and not stopping, or claimed."""
        self.awaited = 0.0
        """The part of `held` that is claimed for later."""
        self.promised = 0.0
        """The part of `held` that others have claimed."""
        self.active = False
        self.served = 1.0
        """For a project: its part of the whole cluster's past use, over its share."""
        self.behind = False
        """For a project: it has had less than its share, and not for want of work."""

    def score(self, more: float = 0) -> float:
        """Lower goes first."""
        return (self.usage + (self.held + more) * self._look_ahead) / self.fraction if self.fraction else inf

    def spare(self, score: float) -> float:
        """Losing fewer GPUs than this leaves its score above `score`."""
        if not self.fraction:
            return inf if score < inf else 0
        if not self._look_ahead:
            return inf if self.score() > score else 0
        return (self.score(-self.promised) - score) * self.fraction / self._look_ahead

    @property
    def kept(self) -> float:
        """What it has now and is not about to lose."""
        return self.held - self.awaited - self.promised

    def stays_within(self, limit: float, more: float) -> bool:
        return self.held + more <= limit + ROUNDING

    @property
    def under_floor(self) -> bool:
        return self.held < self.floor - ROUNDING

    @property
    def catching_up(self) -> bool:
        return self.behind and self.held < self.ceiling - ROUNDING

    def count(self, usage: int, held: float) -> None:
        """Add what was charged to this very branch, as read from the usage book, and what it holds."""
        seconds = gpu_seconds(usage)
        for branch in self.lineage:
            branch.usage += seconds
            branch.held += held

    def shift(self, held: float = 0, awaited: float = 0, promised: float = 0) -> None:
        for branch in self.lineage:
            branch.held += held
            branch.awaited += awaited
            branch.promised += promised


class Shares:
    def __init__(self, budgets: Iterable[Budget], capacity: float, policy: Policy) -> None:
        self._capacity, self._policy = capacity, policy
        self.root = Branch(Budget(0, None, "", 100), None, capacity, policy)
        self.branches: dict[int, Branch] = {}
        self.projects: dict[int, Branch] = {}
        self.everyone: list[Branch] = []
        """The branches, and the strays that `project` adds."""
        below: dict[int | None, list[Budget]] = {}
        for budget in sorted(budgets, key=lambda budget: budget.path):
            below.setdefault(budget.parent, []).append(budget)
        pending = [(budget, self.root) for budget in below.get(None, [])]
        for budget, parent in pending:
            self.branches[budget.id] = branch = self._grow(budget, parent, is_project=budget.id not in below)
            pending += [(child, branch) for child in below.get(budget.id, [])]
        self.capped = any(branch.gpu_cap is not None for branch in self.everyone)

    def project(self, project_id: int) -> Branch:
        """A job whose project is gone, or is no longer a leaf, runs with no share."""
        if project := self.projects.get(project_id):
            return project
        return self._grow(Budget(project_id, None, f"#{project_id}", 0), self.root, is_project=True)

    @property
    def has_strays(self) -> bool:
        return len(self.everyone) > len(self.branches)

    def reset(self) -> None:
        for branch in self.everyone:
            branch.reset()

    def lend(self, busy: Iterable[Branch]) -> None:
        """Share out what is unassigned or unused among the projects with work, nearest relatives first."""
        used = sum(branch.usage for branch in self.root.children)
        for project in busy:
            if used:
                project.served = project.usage / used / project.fraction if project.fraction else inf
            for branch in project.lineage:
                branch.active = True
        self.root.lent_share = self._capacity
        pending = [self.root]
        for parent in pending:
            active = [child for child in parent.children if child.active and child.fraction]
            total = sum(child.fraction for child in active)
            for child in active:
                child.lent_share = parent.lent_share * child.fraction / total
                if child.children:
                    pending.append(child)

    def _grow(self, budget: Budget, parent: Branch, is_project: bool) -> Branch:
        branch = Branch(budget, parent, self._capacity, self._policy)
        parent.children.append(branch)
        self.everyone.append(branch)
        if is_project:
            self.projects[budget.id] = branch
            for each in branch.lineage:
                each.projects.append(branch)
        return branch
