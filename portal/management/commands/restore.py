from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import call_command

from portal import backups
from portal.management import base


class Command(base.Command):
    help = "Load a backup into an empty database, SQLite or PostgreSQL, and migrate it to this release."
    needs_installation = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, file: Path, **options: Any) -> None:
        rows = backups.restore(file)
        call_command("migrate", verbosity=0)
        self.stdout.write(f"Restored {rows:,} rows from {file}.")
