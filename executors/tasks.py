"""The executor as a Celery worker. Its tasks only wake it: what to do comes from the portal's orders."""

import logging
import threading
import time
from collections.abc import Callable

from executors.broker import executor_prefix, make_app
from executors.protocol import DRAIN_TASK, LAUNCH_TASK, QUEUE, REPAIR_TASK

log = logging.getLogger(__name__)


def start_worker(name: str, broker_url: str, sync: Callable[[], None]) -> None:
    app = make_app("executor", broker_url, executor_prefix(name))
    app.conf.task_default_queue = QUEUE

    @app.task(name=LAUNCH_TASK, shared=False)
    def launch(attempt_id: int) -> None:
        sync()

    @app.task(name=DRAIN_TASK, shared=False)
    def drain(attempt_id: int) -> None:
        sync()

    @app.task(name=REPAIR_TASK, shared=False)
    def repair(order_id: int) -> None:
        sync()

    def work() -> None:
        app.set_current()
        while True:
            try:
                app.WorkController(
                    pool_cls="solo", without_gossip=True, without_mingle=True, without_heartbeat=True
                ).start()
            except Exception as error:
                log.warning("The broker is unusable, so orders are fetched on a timer only: %s", error)
            time.sleep(30)

    threading.Thread(target=work, name="celery", daemon=True).start()
