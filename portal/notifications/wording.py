"""One message from all that waits for a destination, in plain text."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from django.conf import settings

from budgets.models import Notice, Topic

MOST_LISTED = 20
LONGEST_SUBJECT, LONGEST_BODY = 200, 4000
# A digest lists what calls for action first.
URGENCY = (
    *(Topic.OPS, Topic.FAILURE, Topic.WARNING, Topic.BUDGET),
    *(Topic.MAINTENANCE, Topic.PREEMPTION, Topic.FINISH, Topic.START),
)


class Message(NamedTuple):
    subject: str
    body: str


def compose(listed: Sequence[Notice], counts: Counter[str], expired: int) -> Message:
    """`counts` is of all the notices, by topic, and `listed` holds the most urgent of them."""
    if counts.total() == 1:
        subject = _line(listed[0].subject)
        parts = [_details(listed[0], LONGEST_BODY) or subject]
    else:
        subject = f"{counts.total():,} notices: " + ", ".join(f"{counts[t]:,} {t.value}" for t in URGENCY if counts[t])
        each = LONGEST_BODY // len(listed)
        parts = [f"{_line(notice.subject)}\n{_details(notice, each)}".strip() for notice in listed]
        if unlisted := counts.total() - len(listed):
            parts.append(f"And {unlisted:,} more. {_url('/account/notifications/')}".strip())
    if expired:
        parts.append(f"Earlier notices that could not be delivered in time: {expired:,}.")
    return Message(subject, "\n\n".join(parts))


def _details(notice: Notice, longest: int) -> str:
    return "\n".join(filter(None, [_cut(notice.body, longest), _url(notice.link)]))


def _line(text: str) -> str:
    return _cut(" ".join(text.split()), LONGEST_SUBJECT)


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def _url(link: str) -> str:
    return f"{settings.PUBLIC_URL}{link}" if settings.PUBLIC_URL and link else ""
