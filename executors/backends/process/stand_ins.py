"""`srun` and `scontrol`, as a batch script finds them on its PATH.

This file is copied beside each such job and run by the job's user, perhaps with an older Python. It stands alone.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import re
import signal
import socket
import sys
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# Every task has all of the job's resources on its node, so these change nothing. Each is named when it is used.
IGNORED_WITH_VALUE = (
    "-c --cpus-per-task --cpu-bind --cpu_bind --cpus-per-gpu -G --gpus --gpus-per-node --gpus-per-task --gpu-bind "
    "--gres --mem --mem-per-cpu --mem-bind --accel-bind --hint --mpi -m --distribution -J --job-name --jobid "
    "-p --partition -A --account -t --time -W --wait -o --output -e --error --open-mode --threads-per-core"
)
IGNORED_FLAGS = "--exclusive --exact --overlap -u --unbuffered -v --verbose -Q --quiet"


def expand(hostlist: str) -> list[str]:
    """`a,n[01-02,7]` is a, n01, n02 and n7."""
    hosts: list[str] = []
    for pattern in re.findall(r"(?:[^,\[\s]|\[[^\]]*\])+", hostlist):
        pieces = re.split(r"\[([^\]]*)\]", pattern)
        choices = [list(_numbers(piece)) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        hosts += map("".join, itertools.product(*choices))
    return hosts


def _numbers(ranges: str) -> Iterator[str]:
    for each in ranges.split(","):
        first, _, last = each.partition("-")
        yield from (str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1))


def _request(do: str, **arguments: Any) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect("\0" + os.environ["FAIRHOUR_SUPERVISOR"])
    _send(connection, version=1, do=do, **arguments)
    return connection


def _send(connection: socket.socket, **message: Any) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n")


def scontrol(arguments: list[str]) -> int:
    if arguments[:1] == ["show"] and arguments[1:2] in (["hostname"], ["hostnames"]):
        hosts = expand(",".join(arguments[2:]) or os.environ["SLURM_JOB_NODELIST"])
        sys.stdout.write("".join(f"{host}\n" for host in hosts))
        return 0
    if arguments[:1] != ["requeue"]:
        raise ValueError("under fairhour, only `show hostnames` and `requeue` are available")
    element = f"{os.environ.get('SLURM_ARRAY_JOB_ID')}_{os.environ.get('SLURM_ARRAY_TASK_ID')}"
    if arguments[1:] not in ([os.environ["SLURM_JOB_ID"]], [element]):
        raise ValueError("a job can requeue only itself: give $SLURM_JOB_ID")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return 0 if _request("requeue").recv(1) else 1


def _parse_srun(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="srun", allow_abbrev=False)
    add = parser.add_argument
    add("-N", "--nodes", type=int)
    add("-n", "--ntasks", type=int)
    add("--ntasks-per-node", type=int)
    add("-w", "--nodelist", type=expand)
    add("-r", "--relative", type=int, default=0)
    add("-D", "--chdir", default=".")
    add("--export", default="ALL")
    add("-l", "--label", action="store_true")
    for spelling in ("-K", "-K1", "--kill-on-bad-exit", "--kill-on-bad-exit=1"):
        add(spelling, dest="kill_on_bad_exit", action="store_true")
    add("-K0", "--kill-on-bad-exit=0", dest="kill_on_bad_exit", action="store_false")
    for option in IGNORED_WITH_VALUE.split():
        add(option, dest="ignored", action="append", type=option.format)
    for option in IGNORED_FLAGS.split():
        add(option, dest="ignored", action="append_const", const=option)
    add("command", nargs=argparse.REMAINDER)
    options = parser.parse_args(arguments)
    options.command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not options.command:
        parser.error("no command given")
    if options.ignored:
        sys.stderr.write(f"srun: under fairhour, these have no effect: {' '.join(options.ignored)}\n")
    return options


def layout(options: argparse.Namespace, env: dict[str, str]) -> list[list[dict[str, str]]]:
    """For each rank, the variables of each of its tasks. Tasks fill the chosen nodes evenly, in blocks."""
    hosts = expand(env["SLURM_JOB_NODELIST"])
    if strangers := set(options.nodelist or ()) - set(hosts):
        raise ValueError(f"{min(strangers)} is not one of this job's nodes")
    ranks = [hosts.index(host) for host in options.nodelist or hosts[options.relative :]]
    if not ranks or not 0 < (len(ranks) if options.nodes is None else options.nodes) <= len(ranks):
        raise ValueError(f"this step can have between 1 and {len(ranks)} nodes")
    ranks = ranks[: options.nodes]
    per_node = options.ntasks_per_node or int(env.get("SLURM_NTASKS_PER_NODE", 0))
    inherited = int(env.get("SLURM_NTASKS", 0)) if len(ranks) == len(hosts) else 0
    total = options.ntasks or per_node * len(ranks) or inherited or len(ranks)
    if not 0 < total <= 1024 * len(ranks):
        raise ValueError("a step can have between 1 and 1024 tasks on each node")
    ranks = ranks[:total]
    counts = [total // len(ranks) + (place < total % len(ranks)) for place in range(len(ranks))]
    step = {
        "SLURM_NTASKS": total,
        "SLURM_NPROCS": total,
        "SLURM_STEP_NUM_TASKS": total,
        "SLURM_STEP_NUM_NODES": len(ranks),
        "SLURM_STEP_NODELIST": ",".join(hosts[rank] for rank in ranks),
        "SLURM_STEP_TASKS_PER_NODE": ",".join(map(str, counts)),
    }
    tasks: list[list[dict[str, str]]] = [[] for _ in hosts]
    for place, rank in enumerate(ranks):
        for local in range(counts[place]):
            own = {"SLURM_PROCID": sum(counts[:place]) + local, "SLURM_LOCALID": local, "SLURM_NODEID": place}
            tasks[rank].append({name: str(value) for name, value in {**step, **own}.items()})
    return tasks


def _exported(env: dict[str, str], export: str) -> dict[str, str]:
    items = export.split(",")
    always = ("SLURM", "FAIRHOUR_", "MASTER_", "PET_")
    kept = {name: env[name] for name in env if "ALL" in items or name in items or name.startswith(always)}
    return {**kept, **dict(item.split("=", 1) for item in items if "=" in item)}


def srun(arguments: list[str]) -> int:
    options = _parse_srun(arguments)
    tasks = layout(options, dict(os.environ))
    env, workdir = _exported(dict(os.environ), options.export), str(Path.cwd() / options.chdir)
    connection = _request("step", command=options.command, env=env, workdir=workdir, tasks=tasks)

    def forward(number: int, _: object = None) -> None:
        with suppress(OSError):
            _send(connection, signal=number)

    for number in FORWARDED:
        signal.signal(number, forward)
    codes: list[int] = []
    in_mid_line: set[tuple[int, int]] = set()
    for line in connection.makefile("rb"):
        message = json.loads(line)
        if "exit" not in message:
            _show(message, in_mid_line if options.label else None)
            continue
        if message["exit"] and options.kill_on_bad_exit and not any(codes):
            forward(signal.SIGTERM)
        codes.append(message["exit"])
    if len(codes) < sum(map(len, tasks)):
        raise ValueError("not every task was heard to end: a node is lost, or this is not the job's first node")
    return max(codes)


def _show(message: dict[str, Any], in_mid_line: set[tuple[int, int]] | None) -> None:
    source = message["task"], message["stream"]
    stream = (sys.stdout if message["stream"] == 1 else sys.stderr).buffer
    for piece in b64decode(message["data"]).splitlines(keepends=True):
        if in_mid_line is not None:
            stream.write(b"" if source in in_mid_line else b"%d: " % message["task"])
            (in_mid_line.discard if piece.endswith(b"\n") else in_mid_line.add)(source)
        stream.write(piece)
    stream.flush()


if __name__ == "__main__":
    try:
        sys.exit({"srun": srun, "scontrol": scontrol}[sys.argv[1]](sys.argv[2:]))
    except KeyError as error:
        sys.exit(f"{sys.argv[1]}: error: the variable {error} is not set")
    except (OSError, ValueError) as error:
        sys.exit(f"{sys.argv[1]}: error: {error}")
