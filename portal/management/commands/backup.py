from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from portal import backups
from portal.management import base


class Command(base.Command):
    help = "Write the whole database to a file. Safe while fairhour runs. Keep the secret key too: restoring needs it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, file: Path, **options: Any) -> None:
        self.stdout.write(f"Wrote {backups.back_up(file):,} rows to {file}.")
