"""Whom a job runs as."""

import os
import pwd
from dataclasses import dataclass, field
from pathlib import Path

from executors.backends.base import Refused
from executors.protocol import Cause


@dataclass(frozen=True)
class Account:
    name: str
    home: str
    uid: int | None = None  # None: the executor's own.
    groups: list[int] = field(default_factory=list)  # The primary one first.


def own_account() -> Account:
    try:
        user = pwd.getpwuid(os.geteuid())
    except KeyError:  # Common in a container.
        return Account(os.environ.get("USER", str(os.geteuid())), os.environ.get("HOME", "/"))
    home = os.environ.get("HOME") or user.pw_dir
    return Account(user.pw_name, home if Path(home).is_dir() else "/")


def submitter(name: str) -> Account:
    if not name:
        raise Refused(Cause.BAD_JOB, "its submitter has no Unix account: an administrator must set one")
    try:
        user = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise Refused(Cause.BAD_JOB, f"this node has no Unix account {name}") from None
    if user.pw_uid == 0:
        raise Refused(Cause.BAD_JOB, f"jobs may not run as root, which the Unix account {name} is")
    return Account(name, user.pw_dir, user.pw_uid, [user.pw_gid, *os.getgrouplist(name, user.pw_gid)])
