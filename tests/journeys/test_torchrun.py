"""The example training script, with real torchrun on CPU. It is skipped unless `torchrun` is on the PATH."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.journeys.researcher import EXAMPLES, Researcher
from tests.live import running_portal
from tests.support import wait_until

TORCHRUN = shutil.which("torchrun")
STEPS = ("--steps", "300", "--save-every", "1000")  # So only the signal makes it save early.
DIGEST = """
import hashlib, sys, torch
weights = torch.load(sys.argv[1])["model"]
print(hashlib.sha256(repr({name: each.tolist() for name, each in weights.items()}).encode()).hexdigest())
"""

pytestmark = [
    pytest.mark.live,
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not TORCHRUN, reason="needs PyTorch, with torchrun on the PATH"),
]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with running_portal(tmp_path_factory.mktemp("torchrun"), "--emulate", "2x8") as portal, portal.api() as api:
        yield api


@pytest.fixture(scope="module")
def fairhour(api, tmp_path_factory):
    folder = shutil.copytree(EXAMPLES, tmp_path_factory.mktemp("work") / "examples")
    return Researcher(folder, FAIRHOUR_URL=str(api.base_url), FAIRHOUR_TOKEN=api.token, OMP_NUM_THREADS="1")


@pytest.fixture(scope="module")
def undisturbed(fairhour):
    """The final weights, by the number of nodes."""
    jobs = {
        nodes: fairhour("run", "--nodes", nodes, "torchrun", "train.py", *STEPS, "--step-seconds", 0)
        for nodes in (1, 2)
    }
    fairhour("wait", *jobs.values())
    digests = {nodes: weights(fairhour, job) for nodes, job in jobs.items()}
    assert digests[1] != digests[2]  # The second node's data counts.
    return digests


def weights(fairhour, job):
    command = [Path(TORCHRUN).with_name("python"), "-c", DIGEST, fairhour.folder / f"checkpoint-{job}.pt"]
    return subprocess.check_output(command)


@pytest.mark.parametrize(
    ("nodes", "how"),
    [
        (1, ["run", "-m", "0", "--grace", "60", "--", "python", "train.py"]),
        (2, ["run", "-m", "0", "--grace", "60", "--nodes", "2", "--", "torchrun", "train.py"]),
        (2, ["submit", "-m", "0", "--grace", "60", "train.sbatch", "--"]),
    ],
    ids=["python", "torchrun", "sbatch"],
)
def test_a_preempted_run_resumes_to_the_same_weights(api, fairhour, undisturbed, nodes, how):
    job = fairhour(*how, *STEPS)
    wait_until(lambda: "step 10 loss" in api.log(job), "training to begin", seconds=400, every=0.5)
    fairhour("run", "--wait", "--nodes", 2, "--gpus", 8, "true")
    fairhour("wait", job)

    assert [attempt["outcome"] for attempt in api.job(job)["attempts"]] == ["preempted", "succeeded"]
    saved = int(re.search(r"saved step (\d+)", api.log(job, attempt=1))[1])
    assert 10 <= saved < 300
    assert f"starting from step {saved}\n" in api.log(job, attempt=2)
    assert weights(fairhour, job) == undisturbed[nodes]
