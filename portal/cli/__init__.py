"""The `fairhour` command. It speaks only to the API, and imports no Django. Start reading at `app.py`."""

from portal.cli.app import main

__all__ = ["main"]
