"""`manage.py`, and `fairhour-manage` when installed."""

import os
import sys


def main() -> None:
    command, arguments = sys.argv[1:2], sys.argv[2:]
    if command == ["executor"]:
        # A node has neither the portal's settings nor its secret key, so Django must not load.
        from executors.main import main as run_executor  # noqa: PLC0415

        sys.exit(run_executor(arguments))
    if command in (["up"], ["token"]) and "--demo" in arguments:
        os.environ["FAIRHOUR_DEMO"] = "1"  # The settings need this before any command parses its flags.
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
    from django.core.management import execute_from_command_line  # noqa: PLC0415

    execute_from_command_line(sys.argv)


if __name__ == "__main__":
    main()
