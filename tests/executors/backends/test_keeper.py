import os
import shutil
import signal
import subprocess
import sys

import pytest

from executors.backends import keeper
from tests.support import require

# It takes a while to save, and says how many signals it got. It installs no handler for one that it finds ignored.
TRAINER = """
import signal, sys, time
number, got = signal.Signals[sys.argv[1]], []
assert signal.getsignal(number) is not signal.SIG_IGN
signal.signal(number, lambda *_: got.append(1))
time.sleep(0.2)
print("ready", flush=True)
while not got:
    time.sleep(0.01)
time.sleep(0.2)
open(sys.argv[2], "w").write(str(len(got)))
"""


@pytest.fixture(params=["dash", "bash"])
def kept(request):
    shell = require(shutil.which(request.param), request.param)
    return lambda command, pass_on=True: [shell, *keeper.around(command, pass_on=pass_on)[1:]]


@pytest.mark.parametrize(("name", "pass_on"), [("SIGTERM", True), ("SIGINT", True), ("SIGUSR1", False)])
def test_it_outlasts_the_wrapper_shell_until_the_trainer_has_saved(kept, tmp_path, name, pass_on):
    wrapped = ["sh", "-c", '"$@"; true', "-", sys.executable, "-c", TRAINER, name, str(tmp_path / "saved")]
    with subprocess.Popen(kept(wrapped, pass_on), stdout=subprocess.PIPE, start_new_session=True) as job:
        assert job.stdout.readline() == b"ready\n"
        (os.kill if pass_on else os.killpg)(job.pid, signal.Signals[name])
        job.wait(60)
        assert (tmp_path / "saved").read_text() == "1"


def test_unsignalled_it_changes_nothing(kept):
    command = ["sh", "-c", 'echo "$job $1"; echo trouble >&2; exit 7', "-", "a  $(b) *"]
    done = subprocess.run(kept(command), env=os.environ | {"job": "mine"}, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (7, "mine a  $(b) *\n", "trouble\n")


def test_a_shell_is_known_by_its_name():
    programs = ["/bin/sh", "bash", "./run.sh", "python", "/opt/fish/train"]
    assert [keeper.uses_shell([program]) for program in programs] == [True, True, True, False, False]
