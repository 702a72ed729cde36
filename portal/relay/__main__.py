"""`python -m portal.relay`, with the portal's environment."""

import argparse
import os
from contextlib import suppress

import uvicorn

from portal.relay.app import make_app

parser = argparse.ArgumentParser(prog="python -m portal.relay", description="Relay terminals and forwarded ports.")
parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
parser.add_argument("--port", type=int, default=8001, help="default: %(default)s")
options = parser.parse_args()
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
with suppress(KeyboardInterrupt):
    uvicorn.run(
        make_app(),
        host=options.host,
        port=options.port,
        log_level="warning",
        lifespan="off",
        timeout_graceful_shutdown=1,
        ws_max_size=2**20,
        ws_per_message_deflate=False,
        ws_ping_timeout=600,  # An end that has stopped reading answers no pings.
    )
