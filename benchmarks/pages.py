"""Every page, admin view and API route that answers GET, with 500 budgets and a million attempts on PostgreSQL.

    DATABASE_URL=postgresql://… python -m benchmarks.pages

It makes and drops a database of its own on that server, as a superuser. Each route is read as an admin, a manager and
a member. It exits with 1 if any takes over a second or fails.
"""

import argparse
import os
import tempfile
from contextlib import nullcontext
from importlib import import_module

import django
from django.core.management import call_command

from tests.live import new_database


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--attempts", type=int, default=1_000_000)
    parser.add_argument("--keep", action="store_true", help="use the database in DATABASE_URL itself, and fill it once")
    parser.add_argument("--only", default="", metavar="REGEX", help="read only the paths that match")
    parser.add_argument(
        "--cpu", action="store_true", help="on a busy machine: count our CPU time and a local database's, not the clock"
    )
    options, server = parser.parse_args(), os.environ["DATABASE_URL"]
    with nullcontext(server) if options.keep else new_database(server) as url, tempfile.TemporaryDirectory() as home:
        os.environ.update(DATABASE_URL=url, FAIRHOUR_HOME=home, DJANGO_SETTINGS_MODULE="portal.settings")
        django.setup()
        big_lab, reading = import_module("benchmarks.big_lab"), import_module("benchmarks.page_times")
        call_command("migrate", verbosity=0)
        if not big_lab.User.objects.exists():
            big_lab.fill(options.attempts)
        raise SystemExit(not reading.report(options.only, options.cpu))


if __name__ == "__main__":
    main()
