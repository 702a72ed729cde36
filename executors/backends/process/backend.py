"""Joins this machine's nodes, accounts, cgroups and supervisors into a back end."""

import hashlib
import os
import re
import signal
import statistics
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

import psutil
from msgspec.structs import replace

from executors.backends.base import Backend, Context, Key, Misconfigured, Refused, Unavailable, job_environment
from executors.backends.process import accounts, cgroups, machine
from executors.backends.process.rank import KILL_TIMEOUT, Rank
from executors.backends.process.supervisors import Events, Nursery
from executors.gpus import Device
from executors.health import Health, load_config
from executors.protocol import Ability, Cause, Launch, NodeOrder, NodeReport, Phase, RankReport, Stop
from executors.supervisor import control, output
from executors.supervisor.spec import Spec

SWEEP_INTERVAL = 1.0  # Only a sweep notices a supervisor that died without a word.


class Process(Backend):
    poll = 0.5

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--config", type=Path, metavar="FILE", help="this node's health checks and repair steps (TOML)")
        add("--as-self", action="store_true", help="run every job as this user, unconfined, even as root")
        machine.add_arguments(parser)

    def __init__(self, options: Namespace, context: Context) -> None:
        super().__init__(options, context)
        try:
            config = load_config(options.config)
        except ValueError as error:
            raise Misconfigured(str(error)) from error
        self.abilities = frozenset(
            {Ability.CHOSEN_SIGNAL, Ability.EXACT_GPUS, Ability.GANGS, Ability.NO_IMAGE, Ability.OUTPUT_FILE}
        )
        self._self = accounts.own_account() if options.as_self or os.geteuid() != 0 else None
        prefix = f"fairhour-{hashlib.sha256(bytes(context.state)).hexdigest()[:8]}"
        self._cgroups = cgroups.Cgroups(prefix, {} if self._self else cgroups.discover())
        self._unenforced = self._cgroups.unenforced
        if self._self:
            self._unenforced = [f"Separate accounts: every job runs as {self._self.name}", *self._unenforced]
        self._folder = context.state / "ranks"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._events, self._nursery = Events(context.state / "events", context.changed), Nursery()
        ranks = [Rank(folder) for folder in self._folder.iterdir() if re.fullmatch(r"\d+\.\d+", folder.name)]
        self._ranks = {rank.key: rank for rank in ranks}
        self._next_sweep = 0.0
        self._nodes = machine.find_nodes(options, context)
        for node in self._nodes.values():
            node.gpus.start()
        gpus = {name: node.gpus for name, node in self._nodes.items()}
        self._health = Health(config, context.state, gpus, context.changed)
        self._health.start()
        self._reported: dict[str, NodeReport] = {}

    def nodes(self) -> list[NodeReport]:
        for name, node in self._nodes.items():
            gpus = [device.report(self._is_ours) for device in node.gpus.devices]
            self._reported[name] = self._health.annotate(replace(node.report, gpus=gpus, unenforced=self._unenforced))
        return list(self._reported.values())

    def launch(self, key: Key, node: str, launch: Launch) -> None:
        if node not in self._nodes:
            raise Refused(Cause.BAD_NODE, f"this executor does not serve {node}")
        if not launch.command:
            raise Refused(Cause.BAD_JOB, "it has no command")
        rank = Rank(self._folder / f"{key.attempt}.{key.rank}")
        try:
            self._start(rank, self._nodes[node], launch)
        except OSError as error:
            rank.remove()
            raise Refused(Cause.BAD_NODE, f"the node cannot start a job: {error}") from error
        self._ranks[key] = rank

    def _start(self, rank: Rank, node: machine.Node, launch: Launch) -> None:
        account = self._self or accounts.submitter(launch.account)
        devices = _assigned(node, launch.gpus)
        address, port = (
            node.report.address,
            machine.free_port({each.facts.get("port") for each in self._ranks.values()}),
        )
        env = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
        env |= job_environment(
            launch,
            rank.key.rank,
            master_address=launch.master_address or address,
            master_port=launch.master_port or port,
            started_at=time.time(),
            devices=[device.visible_as for device in devices],
        )
        env |= {"HOME": account.home, "USER": account.name}
        allowed = {path for device in devices for path in device.device_nodes}
        denied = {path for device in node.gpus.devices for path in device.device_nodes} - allowed
        rank.folder.mkdir(mode=0o700)
        groups = self._cgroups.create(rank.folder.name, cgroups.Limits(launch.cpus, launch.memory_mb, sorted(denied)))
        rank.facts = {
            "node": node.report.name,
            "gpus": launch.gpus,
            "memory_mb": launch.memory_mb,
            "address": address,
            "port": port,
            "cgroups": groups,
        }
        spec = Spec(
            folder=str(rank.folder),
            events=str(self._events.path),
            command=launch.command,
            env=env,
            workdir=str(Path(account.home, launch.workdir)),
            output=launch.output,
            log_limit=launch.log_limit,
            uid=account.uid,
            groups=account.groups,
            cgroups=groups,
            kill_timeout=KILL_TIMEOUT,
        )
        self._nursery.start(spec, **rank.facts)

    def observe(self) -> dict[Key, RankReport]:
        changed = self._events.take()
        if sweep := time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + SWEEP_INTERVAL
        for rank in self._ranks.values():
            if sweep or rank.folder.name in changed:
                rank.refresh()
                rank.report = replace(rank.report, activity=self._activity(rank))
        return {key: rank.report for key, rank in self._ranks.items()}

    def stop(self, key: Key, stop: Stop) -> None:
        rank = self._ranks[key]
        rank.refresh()
        number = signal.Signals.__members__.get("SIG" + stop.signal.upper().removeprefix("SIG"), signal.SIGTERM)
        try:
            control.request(rank.facts.get("control", ""), "stop", signal=int(number), grace=stop.grace).close()
        except OSError as error:
            raise Unavailable(f"its supervisor does not answer: {error}") from error

    def read_log(self, key: Key, offset: int, limit: int) -> tuple[int, bytes]:
        return output.read(self._ranks[key].folder, offset, limit) if key in self._ranks else (offset, b"")

    def forget(self, key: Key) -> None:
        if rank := self._ranks.pop(key, None):
            rank.remove()

    def tend(self, order: NodeOrder) -> None:
        if order.name in self._reported:
            self._health.synced([self._reported[order.name]], [order])

    def close(self) -> None:
        self._health.close()
        for node in self._nodes.values():
            node.gpus.close()
        self._nursery.close()
        self._events.close()

    def _activity(self, rank: Rank) -> float | None:
        node = self._nodes.get(rank.facts.get("node", ""))
        if not node or rank.report.phase is not Phase.RUNNING:
            return None
        readings = [
            device.activity
            for device in node.gpus.devices
            if device.index in rank.facts["gpus"] and device.activity is not None
        ]
        return statistics.fmean(readings) if readings and len(readings) == len(rank.facts["gpus"]) else None

    def _is_ours(self, pid: int) -> bool:
        supervisors = {rank.facts.get("supervisor") for rank in self._ranks.values()}
        try:
            return any(parent.pid in supervisors for parent in psutil.Process(pid).parents())
        except psutil.NoSuchProcess:
            return True  # It has gone since the GPU was read.
        except psutil.AccessDenied:
            return False


def _assigned(node: machine.Node, indices: list[int]) -> list[Device]:
    devices = {device.index: device for device in node.gpus.devices}
    if missing := [index for index in indices if index not in devices]:
        raise Refused(Cause.BAD_NODE, f"GPU {missing[0]} is missing from {node.report.name}")
    return [devices[index] for index in indices]
