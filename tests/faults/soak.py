"""Keeps jobs flowing through a real installation while it breaks every part of it, then judges what the jobs wrote.

    python -m tests.faults.soak [--faults 500] [--seed 1]

The seed fixes the jobs and the order of the faults. What each fault interrupts depends on the machine's timing.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg
import redis

from tests.faults import judge
from tests.faults.deployment import Site
from tests.faults.wire import Wire
from tests.support import wait_until

EXECUTORS = ("x", "y", "z")
NODE_DOWN_AFTER = 20
MOST_UNFINISHED = 14
UNFINISHED = ["queued", "held", "starting", "running", "stopping"]
WORKER = [sys.executable, "-IS", str(Path(__file__).with_name("worker.py"))]


class Soak:
    def __init__(self, site, seed):
        self.site, self.seed, self.dice = site, seed, random.Random(seed)
        self.accepted, self.cancelled, self.faults = set(), set(), Counter()
        self.folder = site.folder / "jobs"
        self.folder.mkdir()
        self.wires = {name: Wire(site.url) for name in EXECUTORS}
        self.small_disk = self._mount_small_disk(site.folder / EXECUTORS[0])
        self.executors = [
            site.executor(name, "--emulate", "1x8", "--node-prefix", name, url=wire.url)
            for name, wire in self.wires.items()
        ]
        self.beats = [site.beat(f"beat{number}") for number in (1, 2)]
        self.workers = [site.worker(f"worker{number}") for number in (1, 2)]
        self._timers, self._ongoing, self._flowing = [], set(), True
        for wire in self.wires.values():
            site.callback(wire.close)

    def run(self, count, say=print):
        site = self.site
        site.wait_until_healthy(nodes=len(EXECUTORS))
        for name in "ab":
            site.api.create("budgets/", name=name, parent=None)
        site.api.create("allocations/", parent=None, shares={"a": 50, "b": 50}, reason="equal")
        changes = {"settings": {"node_down_after": NODE_DOWN_AFTER}, "policy": {"default_grace": 30}}
        site.api.patch("clusters/local/", json=changes).raise_for_status()
        flow = threading.Thread(target=self._keep_jobs_flowing, daemon=True)
        flow.start()
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("fault_")]
        while self.faults.total() < count:
            for fault in self.dice.sample(kinds, len(kinds)):
                if self.faults.total() < count and fault() is not False:
                    self.faults[fault.__name__.removeprefix("fault_").replace("_", " ")] += 1
                    time.sleep(self.dice.uniform(0.2, 2))
            say(f"{self.faults.total()} faults, {len(self.accepted)} jobs")
            self._recover()
        self._flowing = False
        flow.join()
        # From here nobody helps: the queue must empty by itself.
        wait_until(lambda: not self._unfinished(), "the queue to empty", seconds=600, every=1)
        return judge.judge(self, NODE_DOWN_AFTER)

    def _recover(self):
        """Waits until the faults so far are over and a job has finished, so that the next ones hit real work."""
        while self._timers:
            self._timers.pop().join()
        before = judge.count_finished(self.folder)
        wait_until(lambda: judge.count_finished(self.folder) > before, "a job to finish", seconds=600, every=0.5)

    # The faults. One that returns False did not happen, and is not counted.

    def fault_kill_web(self):
        return self._outage(self.site.web)

    def fault_kill_beat(self):
        return self._outage(self.dice.choice(self.beats))

    def fault_kill_worker(self):
        return self._outage(self.dice.choice(self.workers))

    def fault_kill_executor(self):
        return self._outage(self.dice.choice(self.executors))

    def fault_stop_redis(self):
        return self._outage(self.site.redis)

    def fault_restart_postgresql(self):
        return self._outage(self.site.postgres, signal.SIGQUIT)  # Its immediate shutdown, with crash recovery after.

    def fault_pause_redis(self):
        daemon = self.site.redis
        return self._for(4, daemon, lambda: daemon.send(signal.SIGSTOP), lambda: daemon.send(signal.SIGCONT))

    def fault_empty_redis(self):
        with suppress(redis.RedisError), redis.from_url(self.site.env["REDIS_URL"], socket_timeout=1) as server:
            return server.flushall()
        return False

    def fault_pause_the_lease_holder(self):
        """Freezes both workers at a moment when one holds the lease, then lets the other go."""
        if self._ongoing.intersection(self.workers):
            return False
        with suppress(psycopg.OperationalError), psycopg.connect(self.site.env["DATABASE_URL"], autocommit=True) as db:
            for _ in range(1000):
                if db.execute("SELECT lease FROM scheduler_cyclestate").fetchone()[0]:
                    for worker in self.workers:
                        worker.send(signal.SIGSTOP)
                    latest = "SELECT client_port FROM pg_stat_activity WHERE client_port = ANY(%s) ORDER BY query_start"
                    ports = {port: worker for worker in self.workers for port in worker.ports()}
                    holder = None
                    try:
                        if rows := db.execute(latest, [list(ports)]).fetchall():
                            holder = ports[rows[-1][0]]
                    finally:
                        for other in set(self.workers) - {holder}:
                            other.send(signal.SIGCONT)
                    return bool(holder) and self._for(18, holder, lambda: None, lambda h=holder: h.send(signal.SIGCONT))
                time.sleep(0.005)
        return False

    def fault_double_reports(self):
        return self._on_a_wire("doubling", True, 6)

    def fault_reorder_reports(self):
        return self._on_a_wire("reordering", True, 6)

    def fault_skew_a_clock(self):
        return self._on_a_wire("skew", self.dice.choice((-7200.0, 7200.0)), 8)

    def fault_cut_off_briefly(self):
        return self._on_a_wire("cut", True, NODE_DOWN_AFTER / 4)

    def fault_cut_off_until_down(self):
        return self._on_a_wire("cut", True, NODE_DOWN_AFTER + 8)

    def fault_fill_a_log_disk(self):
        if not self.small_disk:
            return False
        filler = self.small_disk / "filler"

        def fill():
            with suppress(OSError), filler.open("wb", buffering=0) as file:
                while file.write(bytes(2**16)):
                    pass

        return self._for(5, filler, fill, lambda: filler.unlink(missing_ok=True))

    def fault_cancel_during_launch(self):
        with suppress(httpx.HTTPError, AssertionError):
            job = self.site.api.submit([*WORKER, str(self.folder), "5"], "a", queue="debug", min_runtime=5)
            self.accepted.add(job)
            self.cancelled.add(job)
            time.sleep(self.dice.uniform(0, 0.3))
            return self.site.api.create(f"jobs/{job}/cancel/")
        return False

    def fault_drain_a_node(self):
        node = f"{self.dice.choice(EXECUTORS)}1"

        def order(verb):
            return lambda: self._insist(lambda: self.site.api.create(f"nodes/{node}/{verb}/", reason="soak"))

        return self._for(6, node, order("drain"), order("resume"))

    def _outage(self, daemon, number=signal.SIGKILL):
        return self._for(self.dice.uniform(0, 3), daemon, lambda: daemon.kill(number), daemon.revive)

    def _on_a_wire(self, setting, value, seconds):
        wire = self.wires[self.dice.choice(EXECUTORS)]
        on, off = (lambda: setattr(wire, setting, value)), (lambda: setattr(wire, setting, type(value)()))
        return self._for(seconds, (wire, setting), on, off)

    def _for(self, seconds, subject, begin, end):
        """Faults overlap, but one subject has one at a time."""
        if subject in self._ongoing:
            return False
        self._ongoing.add(subject)

        def last():
            begin()
            time.sleep(seconds)
            end()
            self._ongoing.remove(subject)

        self._timers.append(thread := threading.Thread(target=last, daemon=True))
        thread.start()
        return True

    # The work.

    def _keep_jobs_flowing(self):
        dice = random.Random(self.seed)
        while self._flowing:
            time.sleep(0.5)
            if self._unfinished() < MOST_UNFINISHED:
                job = {
                    "project": dice.choice("ab"),
                    "command": [*WORKER, str(self.folder), str(dice.choice((1, 3, 8, 20)))],
                    "gpus": dice.choice((1, 2, 4, 8)),
                    "nodes": dice.choice((1, 1, 1, 1, 2)),
                    "min_runtime": dice.choice((0, 3, 6)),
                }
                self.accepted.add(self._submit(job))

    def _submit(self, job):
        headers = {"Idempotency-Key": uuid.uuid4().hex}
        response = self._insist(lambda: self.site.api.post("jobs/", json=job, headers=headers).raise_for_status())
        return response.json()["id"]

    def _unfinished(self):
        return self._insist(lambda: self.site.api.read("jobs/", state=UNFINISHED, page_size=1))["count"]

    @staticmethod
    def _insist(request):
        def once():
            with suppress(httpx.HTTPError, AssertionError):
                return request()

        return wait_until(once, "the portal to answer", seconds=300, every=0.5)

    def _mount_small_disk(self, folder):
        """Mounting takes root. Without it, no disk is filled."""
        folder.mkdir()
        if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]).returncode:
            return None
        self.site.callback(subprocess.run, ["umount", "--lazy", folder])
        return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with Site(EXECUTORS, keep=True) as site:
        print(f"Logs and the jobs' diary are in {site.folder}")
        soak = Soak(site, options.seed)
        broken, tally = soak.run(options.faults)
    for name, count in [*sorted(soak.faults.items()), *tally.items()]:
        print(f"{count:6}  {name}")
    print("\n".join(f"BROKEN: {rule}" for rule in broken) or "Every rule held.")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())
