"""Celery, set up the same way for the portal and for executors.

Messages only wake their reader, so everything here prefers losing one to waiting for the broker.
"""

import functools
import logging
import time
import uuid
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any
from urllib.parse import quote

import kombu.transport
from celery import Celery
from kombu.transport import virtual
from kombu.utils import json

from executors.protocol import QUEUE

log = logging.getLogger(__name__)

FOLDER_SCHEME = "folder://"
FOLDER_BACKLOG = 1000  # Unread messages kept in one queue; the oldest make room.
SOCKET_TIMEOUT = 2.0
REST_AFTER_FAILURE = 5.0

_resting_until: dict[str, float] = {}


class FolderChannel(virtual.Channel):
    """A folder for each queue and a file for each message. kombu's own lets a reader take a half-written file."""

    def _folder(self, queue: str) -> Path:
        connection: Any = self.connection
        options = connection.client.transport_options
        return Path(options["folder"], quote(options["global_keyprefix"] + queue, safe=":"))

    def _messages(self, queue: str) -> list[Path]:
        try:
            return sorted(path for path in self._folder(queue).iterdir() if path.suffix == ".json")
        except FileNotFoundError:
            return []

    def _put(self, queue: str, message: Any, **kwargs: Any) -> None:
        for surplus in self._messages(queue)[: 1 - FOLDER_BACKLOG]:
            surplus.unlink(missing_ok=True)
        folder = self._folder(queue)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = folder / f"{time.time_ns():020}-{uuid.uuid4().hex}.draft"
        try:
            draft.write_text(json.dumps(message))
            draft.rename(draft.with_suffix(".json"))
        except OSError:
            draft.unlink(missing_ok=True)
            raise

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in self._messages(queue):
            # Of several readers, the one that removes the file has it. A power cut can leave one empty.
            with suppress(FileNotFoundError, ValueError):
                content = path.read_bytes()
                path.unlink()
                return json.loads(content)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self._messages(queue))

    def _purge(self, queue: str) -> int:
        messages = self._messages(queue)
        for path in messages:
            path.unlink(missing_ok=True)
        return len(messages)


class FolderTransport(virtual.Transport):
    Channel = FolderChannel
    polling_interval = 0.02
    driver_type = driver_name = "folder"


kombu.transport.TRANSPORT_ALIASES["folder"] = f"{__name__}:FolderTransport"


def executor_prefix(name: str) -> str:
    """The start of every broker key of one executor, so that a Redis ACL can confine it."""
    return f"fairhour:executor:{name}:"


def make_app(name: str, broker_url: str, prefix: str) -> Celery:
    """An app on `redis://...` or `folder:///absolute/path` whose keys all begin with `prefix`."""
    options: dict[str, Any] = {"global_keyprefix": prefix, "max_retries": 0}
    if broker_url.startswith(FOLDER_SCHEME):
        options["folder"] = broker_url.removeprefix(FOLDER_SCHEME)
        broker_url = FOLDER_SCHEME + "localhost"
    else:
        options |= {"socket_timeout": SOCKET_TIMEOUT, "socket_connect_timeout": SOCKET_TIMEOUT}
    app = Celery(name, set_as_current=False, fixups=[])
    app.conf.update(
        broker_url=broker_url,
        broker_transport_options=options,
        broker_connection_timeout=SOCKET_TIMEOUT,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_publish_retry=False,
        task_serializer="json",
        accept_content=["json"],
        task_ignore_result=True,
        # With remote control, one forged message shuts a worker down. Gossip and mingle go with it.
        worker_enable_remote_control=False,
        # A worker at its prefetch limit sleeps for seconds on a transport that polls.
        worker_prefetch_multiplier=0,
        worker_hijack_root_logger=False,
    )
    return app


@functools.cache
def _publisher(broker_url: str) -> Celery:
    return make_app("wake", broker_url, prefix="")


def wake(broker_url: str, executor_name: str, task: str, attempt_id: int) -> None:
    """Ask an executor to sync now. Never raises: an executor that misses this syncs on its timer.

    The prefix goes into the routing key, so one connection serves every executor. After a failure the broker is left
    alone for a while, or a cycle with many starts would wait out one timeout for each.
    """
    if not broker_url or time.monotonic() < _resting_until.get(broker_url, 0):
        return
    try:
        with _publisher(broker_url).producer_or_acquire() as producer:
            producer.publish(
                [[attempt_id], {}, {}],
                headers={"task": task, "id": str(uuid.uuid4())},
                exchange="",
                routing_key=executor_prefix(executor_name) + QUEUE,
                serializer="json",
                retry=False,
            )
    except Exception as error:
        _resting_until[broker_url] = time.monotonic() + REST_AFTER_FAILURE
        log.warning("Could not wake executor %s, which will sync on its timer: %s", executor_name, error)
