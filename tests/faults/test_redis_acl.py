"""The ACL that docs/deployment.md gives a node lets it be woken, and reach nothing else."""

import re
import subprocess
import sys
from contextlib import suppress

import pytest
import redis

from executors import broker, protocol
from tests.live import new_redis
from tests.support import ROOT, wait_until

pytestmark = pytest.mark.live

NODE = """
import sys, time
from executors.tasks import start_worker
start_worker("n1", sys.argv[1], lambda: print("woken", flush=True))
time.sleep(120)
"""


def test_a_node_reaches_only_keys_under_its_own_prefix(tmp_path):
    rule = re.search(r"redis-cli (ACL SETUSER .*)", (ROOT / "docs/deployment.md").read_text())[1]
    with new_redis(tmp_path) as url, redis.from_url(url) as server:

        def answers():
            with suppress(redis.ConnectionError):
                return server.ping()

        wait_until(answers, "Redis")
        server.execute_command(*rule.replace("'", "").replace("NAME", "n1").split())
        own_url = url.replace("//", "//n1:PASSWORD@")
        with redis.from_url(own_url) as node:
            others = ("fairhour:portal:cycle", f"{broker.executor_prefix('n2')}executor")
            for command in [*(("LPUSH", key, "x") for key in others), ("FLUSHALL",), ("KEYS", "*"), ("SCAN", 0)]:
                with pytest.raises(redis.exceptions.NoPermissionError):
                    node.execute_command(*command)

        output = tmp_path / "output"
        with (
            output.open("w") as file,
            subprocess.Popen([sys.executable, "-c", NODE, own_url], stdout=file, cwd=ROOT) as run,
        ):
            try:
                broker.wake(url, "n1", protocol.LAUNCH_TASK, 1)
                wait_until(lambda: "woken" in output.read_text(), "the wake-up")
            finally:
                run.kill()
