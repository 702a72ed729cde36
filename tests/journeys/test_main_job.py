"""The main job on `up --emulate 2x8`, with real processes: on SQLite and a folder, or on PostgreSQL and Redis."""

import os
import re
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import httpx
import psutil
import pytest

from tests.live import MANAGE, running_portal
from tests.support import wait_until

pytestmark = pytest.mark.live

TRAINER = [sys.executable, str(Path(__file__).with_name("trainer.py"))]
MEET = """
import os, socket, time
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["FAIRHOUR_NODE_RANK"] == "0":
    print("heard", socket.create_server(master).accept()[0].recv(100).decode())
else:
    while (peer := socket.socket()).connect_ex(master):
        time.sleep(0.1)
    peer.sendall(f"rank {os.environ['FAIRHOUR_NODE_RANK']} of {os.environ['FAIRHOUR_NUM_NODES']}".encode())
"""


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    with running_portal(tmp_path_factory.mktemp("portal"), "--emulate", "2x8") as portal:
        yield portal


@pytest.fixture(scope="module")
def api(portal):
    with portal.api() as api:
        for name in "ab":
            api.create("budgets/", name=name, parent=None)
        api.create("allocations/", cluster="local", parent=None, shares={"a": 50, "b": 50}, reason="equal")
        yield api


@pytest.fixture
def train(api, tmp_path):
    """Submits a trainer and, unless told not to, waits for it to be ready for a signal. All end with the test."""
    jobs = []

    def submit(project, wait=True, **fields):
        jobs.append(job := api.submit(TRAINER, project, workdir=str(tmp_path), **{"gpus": 8, **fields}))
        if wait:
            wait_until(lambda: "resumed" in api.log(job), f"job {job} to begin", every=0.2)
        return job

    yield submit
    (tmp_path / "finish").touch()
    for job in jobs:
        api.wait_for(job, "succeeded", "cancelled", "timed_out")


def instant(text):
    return datetime.fromisoformat(text).timestamp()


def outcomes(job):
    return [attempt["outcome"] for attempt in job["attempts"]]


def test_budgets_decide_whose_jobs_run(api, train, tmp_path):
    theirs = [train("a", min_runtime=10) for _ in range(2)]
    newcomer = api.wait_for(api.submit("true", "b", gpus=8, min_runtime=5), "succeeded")

    (victim,) = [job for job in map(api.job, theirs) if "preempted" in outcomes(job)]
    first = victim["attempts"][0]
    signalled = float(re.search(r"signalled (\S+)", api.log(victim["id"], attempt=1))[1])
    assert signalled >= instant(first["started_at"]) + 10
    assert instant(newcomer["attempts"][0]["started_at"]) >= instant(first["ended_at"]) >= signalled

    (tmp_path / "finish").touch()
    assert outcomes(api.wait_for(victim["id"], "succeeded")) == ["preempted", "succeeded"]
    assert api.log(victim["id"], attempt=2) == "resumed from attempt 1\nfinished\n"


def test_an_unbudgeted_job_gives_way_at_once(api, train):
    free = train("general", nodes=2, min_runtime=0)
    train("b", min_runtime="1h")
    assert (api.job(free)["state"], outcomes(api.job(free))) == ("queued", ["preempted"])


def test_the_ranks_of_a_gang_meet(api):
    job = api.wait_for(api.submit([sys.executable, "-c", MEET], "a", nodes=2), "succeeded")
    assert sorted(job["attempts"][0]["nodes"]) == ["node-1", "node-2"]
    assert api.log(job["id"]) == "heard rank 1 of 2\n"


def test_a_drained_node_empties_by_itself(api, train):
    job = train("a", min_runtime=3)
    (node,) = api.wait_for(job, "running")["attempts"][0]["nodes"]
    api.create(f"nodes/{node}/drain/", reason="a loud fan")
    wait_until(lambda: api.read(f"nodes/{node}/")["state"] == "drained", "the drain", every=0.2)
    first, second = api.wait_for(job, "running")["attempts"]
    assert (first["outcome"], node in second["nodes"]) == ("drained", False)
    assert api.create(f"nodes/{node}/resume/", reason="mended")["state"] == "ready"


def test_a_time_limit_ends_a_job(api):
    assert outcomes(api.wait_for(api.submit("sleep 600", "a", time_limit=1), "timed_out")) == ["timed_out"]


@pytest.mark.parametrize("fields", [{"command": ["no-such-thing"]}, {"command": "true", "workdir": "/no-such-thing"}])
def test_a_job_that_cannot_start_fails_with_the_cause_and_frees_its_gpus(api, fields):
    assert "no-such-thing" in api.wait_for(api.submit(project="a", gpus=8, **fields), "failed")["reason"]
    assert [node["free_gpus"] for node in api.read("nodes/")["results"]] == [8, 8]


def test_a_job_inherits_no_setting_of_ours(api):
    job = api.wait_for(api.submit(["env"], "a", env={"MINE": "1", "FAIRHOUR_ATTEMPT": "9"}), "succeeded")
    seen = dict(line.split("=", 1) for line in api.log(job["id"]).splitlines())
    assert (seen["MINE"], seen["FAIRHOUR_ATTEMPT"], seen["FAIRHOUR_JOB_ID"]) == ("1", "1", str(job["id"]))
    assert not seen.keys() & {"DATABASE_URL", "REDIS_URL", "FAIRHOUR_HOME", "FAIRHOUR_BROKER_URL", "PYTHONPATH"}


def test_a_second_up_is_refused(portal):
    second = subprocess.run([*MANAGE, "up"], env=portal.env, capture_output=True, text=True)
    assert (second.returncode, "already running" in second.stderr) == (1, True)


def test_ctrl_c_stops_every_daemon_and_a_restart_adopts_the_jobs(portal, api, train, tmp_path):
    job = train("a")
    children = psutil.Process(portal.process.pid).children()
    assert {os.getpgid(child.pid) for child in children} == {portal.process.pid}
    assert portal.stop() == 0
    assert not [child for child in children if child.is_running()]
    assert "Traceback" not in portal.output

    portal.start()
    assert httpx.get(f"{portal.url}/healthz").status_code == 200
    (tmp_path / "finish").touch()
    assert outcomes(api.wait_for(job, "succeeded")) == ["succeeded"]


def test_the_ledger_equals_the_attempts(api):
    api.wait_for(api.submit("sleep 1", "b", gpus=3), "succeeded")
    expected = {path: {"gpu_seconds": 0, "unbudgeted_gpu_seconds": 0} for path in ("general", "a", "b")}
    for job in api.read("jobs/")["results"]:
        for attempt in filter(lambda attempt: attempt["started_at"], job["attempts"]):
            seconds = instant(attempt["ended_at"]) - instant(attempt["started_at"])
            kind = "gpu_seconds" if job["min_runtime"] else "unbudgeted_gpu_seconds"
            expected[job["project"]][kind] += seconds * job["gpus"] * job["nodes"]
    usage = api.read("usage/", cluster="local")["results"]
    assert {row["path"]: {kind: row[kind] for kind in expected["a"]} for row in usage} == expected
    assert expected["b"]["gpu_seconds"] >= 3
