from datetime import UTC, date, datetime, timedelta

from budgets import ledger
from budgets.finance import statements
from budgets.models import Budget

NOVEMBER, DECEMBER, JANUARY = date(2029, 11, 1), date(2029, 12, 1), date(2030, 1, 1)


def use(lab, budget, start, hours, gpus=1, model="H100", unbudgeted=False, attempt_id=1):
    """Put GPU time in the ledger. `start` is text, in UTC; negative `gpus` credit it back."""
    began = datetime.fromisoformat(start).replace(tzinfo=UTC) if isinstance(start, str) else start
    ended = began + timedelta(seconds=round(hours * 3600))
    protected_until = None if unbudgeted else began + timedelta(hours=1)
    budget = Budget.objects.get(pk=budget.pk)
    ledger.charge(
        ledger.Use(lab.cluster.pk, budget, None, began, ended, protected_until, gpus, model, attempt_id=attempt_id)
    )


def lines(lab, month, *fields, reader=None):
    found = statements.statement(reader or lab.admin, month).lines
    return [tuple(getattr(line, field) for field in fields) for line in found]


def everything_on(statement):
    return [
        {name: value for name, value in vars(line).items() if name not in ("id", "_state")} for line in statement.lines
    ]
