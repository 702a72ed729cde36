import json
import socket
import sys

import pytest

from executors.backends.process.stand_ins import expand
from executors.protocol import Cause, Phase
from tests.executors.contract import FOREVER, variables

pytestmark = [pytest.mark.live, pytest.mark.usefixtures("executor")]

BOTH = ["node-1", "node-2"]

# As torchrun does: rank 0 listens where the script says, and the other dials it.
MEET = """
import os, socket, sys, time
where = sys.argv[1], int(os.environ["MASTER_PORT"])
if os.environ["SLURM_NODEID"] == "0":
    print("met", socket.create_server(where).accept()[0].recv(9).decode())
else:
    while (peer := socket.socket()).connect_ex(where):
        time.sleep(0.02)
    peer.sendall(os.environ["PET_NODE_RANK"].encode())
"""


def run(portal, script, nodes=BOTH, **fields):
    attempt = portal.submit(script, nodes=nodes, slurm=True, **fields)
    ends = [portal.exited(attempt, rank) for rank in range(len(nodes))]
    return ends, portal.log(attempt)


def test_a_script_runs_once_and_its_srun_on_every_node(portal, tmp_path):
    (tmp_path / "meet.py").write_text(MEET)
    script = f"""
        echo script
        head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
        srun {sys.executable} -S meet.py "$head"
        echo "second: $(srun -N1 -n1 -w node-2 printenv FAIRHOUR_NODE_RANK)"
    """
    ends, log = run(portal, script, workdir=str(tmp_path), output="slurm.out")
    assert [end.exit_code for end in ends] == [0, 0]
    assert log == (tmp_path / "slurm.out").read_text() == "script\nmet 1\nsecond: 1\n"


def test_the_usual_variables_are_set(portal):
    _, log = run(portal, ["env"], job=9, number=3, gpus=[4, 5], cpus=6, env={"SLURM_JOB_NAME": "train"})
    expected = {"SLURM_JOB_ID": "9", "SLURM_NNODES": "2", "SLURM_RESTART_COUNT": "2", "SLURM_JOB_NAME": "train"}
    expected |= {"SLURM_GPUS_ON_NODE": "2", "SLURM_JOB_CPUS_PER_NODE": "6(x2)", "SLURM_NODELIST": "127.0.0.1,node-2"}
    assert expected.items() <= variables(log).items()


def test_tasks_are_laid_out_in_blocks_with_the_scripts_variables(portal):
    task = "echo $SLURM_NODEID $SLURM_LOCALID $SLURM_NTASKS $SET; exit $SLURM_PROCID"
    ends, log = run(
        portal, f"export SET=yes; srun -l --cpu-bind=none sh -c '{task}'", env={"SLURM_NTASKS_PER_NODE": "2"}
    )
    note, *lines = log.splitlines()
    assert note.endswith("no effect: --cpu-bind")
    assert sorted(lines) == ["0: 0 0 4 yes", "1: 0 1 4 yes", "2: 1 0 4 yes", "3: 1 1 4 yes"]
    assert [end.exit_code for end in ends] == [3, 0]


def test_one_bad_exit_can_end_the_step(portal):
    ends, _ = run(portal, "srun --kill-on-bad-exit=1 sh -c '[ $SLURM_PROCID = 0 ] && sleep 600; exit 9'")
    assert ends[0].exit_code == 143


def test_a_signal_reaches_a_task_that_is_still_starting(portal):
    """srun's own request, with the signal in the same write."""
    script = """
import json, os, socket
step = {"version": 1, "do": "step", "command": ["sleep", "5"], "env": {}, "workdir": "/"}
step["tasks"] = [[{"SLURM_PROCID": "0"}]]
(link := socket.socket(socket.AF_UNIX)).connect(chr(0) + os.environ["FAIRHOUR_SUPERVISOR"])
link.sendall((json.dumps(step) + chr(10) + json.dumps({"signal": 15}) + chr(10)).encode())
print(json.loads(link.makefile().readline())["exit"])
"""
    assert run(portal, [sys.executable, "-Sc", script], nodes=["node-1"])[1] == "143\n"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("srun --container-image=x true", "unrecognized arguments: --container-image"),
        ("srun -N2 true", "between 1 and 1 nodes"),
        ("srun no-such-program", "cannot run no-such-program"),
        ("scontrol requeue 1", "only itself"),
        ("scontrol update x", "only `show hostnames` and `requeue`"),
    ],
)
def test_what_cannot_be_honoured_is_named(portal, script, message):
    (end,), log = run(portal, script, nodes=BOTH[:1])
    assert end.exit_code != 0
    assert message in log


def test_every_task_is_signalled_once_and_its_last_words_kept(portal):
    task = (
        "trap 'echo got $SLURM_PROCID; n=1' TERM; echo up $SLURM_PROCID; until [ $n ]; do sleep 0.05; done; sleep 0.3"
    )
    attempt = portal.submit(["sh", "-c", 'srun sh -c "$0"; :', f"{task}; echo saved"], nodes=BOTH, slurm=True)
    for rank in (0, 1):
        portal.wait_for_log(attempt, f"up {rank}")
    portal.stop(attempt)
    assert all(portal.exited(attempt, rank).signalled for rank in (0, 1))
    assert [portal.log(attempt).count(words) for words in ("got 0", "got 1", "saved")] == [1, 1, 2]


@pytest.mark.parametrize("handler", ["kill $!; wait", "exit"])
def test_a_script_that_alone_is_signalled_has_its_tasks_stopped_with_term(portal, handler):
    task = "trap 'echo saved $SLURM_PROCID; exit' TERM; echo up $SLURM_PROCID; while :; do sleep 0.05; done"
    script = f"""trap 'echo warned; {handler}' USR1; srun sh -c "$0" & wait"""
    attempt = portal.submit(["sh", "-c", script, task], nodes=BOTH, slurm=True, env={"FAIRHOUR_SIGNAL_TO": "script"})
    for rank in (0, 1):
        portal.wait_for_log(attempt, f"up {rank}")
    portal.stop(attempt, signal="USR1", grace=600)  # It would kill a task, which has no handler for it.
    assert all(portal.exited(attempt, rank).signalled for rank in (0, 1))
    assert all(words in portal.log(attempt) for words in ("warned", "saved 0", "saved 1"))


def test_a_script_can_requeue_itself(portal):
    script = "srun sh -c 'echo up; sleep 600' | (read a; read b; scontrol requeue $SLURM_JOB_ID; sleep 600)"
    ends, _ = run(portal, script, grace=600)
    assert ends[0].cause is Cause.REQUEUE


def test_a_caller_without_the_secret_is_turned_away(portal):
    attempt = portal.submit(FOREVER, nodes=BOTH, slurm=True)
    with socket.create_connection(("127.0.0.1", portal.wait_for(attempt, Phase.RUNNING).port), timeout=60) as caller:
        caller.sendall(b'{"challenge": "x"}\n{"rank": 1, "proof": "guess"}\n')
        assert [sorted(json.loads(line)) for line in caller.makefile()] == [["challenge"], ["proof", "rank"]]
    portal.wait_for_log(attempt, "ready")
    portal.disown(attempt)


def test_host_lists_expand():
    assert expand("a,n[08-10,7],r[1-2]x[1-2]") == ["a", "n08", "n09", "n10", "n7", "r1x1", "r1x2", "r2x1", "r2x2"]
