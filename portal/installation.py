"""What the settings need from the disk and the environment."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import environ


def state_folder(demo: bool) -> Path:
    home = Path(os.environ.get("FAIRHOUR_HOME") or "~/.fairhour").expanduser().absolute()
    folder = home / "demo" if demo else home
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise SystemExit(f"Cannot keep state in {folder}: {error.strerror}. Set FAIRHOUR_HOME.") from error
    return folder


def stored_secret_key(folder: Path) -> str:
    """Made on first use. Linking a finished file into place lets several processes start together and agree."""
    path = folder / "secret-key"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(50))
            draft.flush()
            path.hardlink_to(draft.name)
    return path.read_text().strip()


def database(url: str, folder: Path) -> dict[str, Any]:
    config: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / "fairhour.sqlite3"}
    if url:
        if not url.startswith(("postgres://", "postgresql://", "sqlite://")):
            raise SystemExit("DATABASE_URL must begin with postgresql:// or sqlite://")
        config = environ.Env.db_url_config(url)
    if config["ENGINE"].endswith("sqlite3"):
        # A deferred transaction that turns into a write fails at once when another is writing; an immediate one waits.
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": pragmas}
    else:
        # The server ends a transaction whose process is paused or cut off, so that its locks stall nobody.
        options = {"connect_timeout": 10, "options": "-c idle_in_transaction_session_timeout=60s"}
    return {**config, "CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True, "OPTIONS": options | config.get("OPTIONS", {})}
