"""The rules that must hold after a soak, checked against the diary that the jobs wrote."""

from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise

# A job's protection runs from the launch of its process, and it can write nothing until Python has loaded.
LOADING_SECONDS = 1.0


def read_diary(folder):
    """By (job, attempt, rank): its node, and the times of each event."""
    runs, nodes = defaultdict(lambda: defaultdict(list)), {}
    path = folder / "diary"
    for line in path.read_text().splitlines() if path.exists() else []:
        job, attempt, rank, node, at, event = line.split()
        key = int(job), int(attempt), int(rank)
        runs[key][event].append(float(at))
        nodes[key] = node
    return runs, nodes


def count_finished(folder):
    return sum(bool(events["finished"]) for events in read_diary(folder)[0].values())


def judge(soak, node_down_after):
    """The broken rules, and a tally of what happened."""
    jobs = {job["id"]: job for job in _all_jobs(soak.site.api)}
    runs, nodes = read_diary(soak.folder)
    silences = {name: list(pairwise(wire.heard)) for name, wire in soak.wires.items()}

    def was_cut_off(attempt):
        """Whether one of its nodes really had been silent for long enough to count as down when it was given up."""
        ended = _instant(attempt["ended_at"])
        gaps = [gap for node in attempt["nodes"] for gap in silences[node.rstrip("1")]]
        return any(last + node_down_after - 2 <= ended <= next_ + 2 for last, next_ in gaps)

    broken = [*_judge_jobs(soak, jobs, runs), *_judge_ledger(soak.site)]
    for (job_id, number, rank), events in runs.items():
        job, where = jobs[job_id], f"job {job_id}, attempt {number}, rank {rank} on {nodes[job_id, number, rank]}"
        attempt = job["attempts"][number - 1]
        if len(events["started"]) > 1:
            broken.append(f"no attempt starts twice: {where}")
        if events["shared"]:
            broken.append(f"no GPU is shared: {where}")
        if job_id in soak.cancelled or (attempt["outcome"] == "lost" and was_cut_off(attempt)):
            continue
        if attempt["outcome"] == "lost" and attempt["detail"].startswith("It could not be launched"):
            continue  # A peer's full disk. The gang never started as a whole.
        if attempt["outcome"] == "lost" or not (events["finished"] or events["signalled"]):
            broken.append(f"no running job is killed by a restart: {where}: {attempt['outcome']}, {attempt['detail']}")
        elif events["signalled"] and job["min_runtime"]:
            ran = events["signalled"][0] - events["started"][0]
            if ran < job["min_runtime"] - LOADING_SECONDS:
                broken.append(f"no stop inside protection: {where} was signalled after {ran:.1f} s")
    outcomes = Counter(f"attempts {each['outcome']}" for job in jobs.values() for each in job["attempts"])
    return broken, {"jobs": len(jobs), **dict(sorted(outcomes.items()))}


def _judge_jobs(soak, jobs, runs):
    finished = {(job, rank) for (job, _, rank), events in runs.items() if events["finished"]}
    for job_id in soak.accepted:
        job = jobs.get(job_id)
        done = job and job["state"] == "succeeded" and all((job_id, rank) in finished for rank in range(job["nodes"]))
        if not done and not (job and job_id in soak.cancelled and job["state"] == "cancelled"):
            yield f"no accepted job is lost: job {job_id}: {job and (job['state'], job['reason'])}"


def _judge_ledger(site):
    """Credits for node faults are rows of their own, and are left out."""
    rows = site.sql("""
        SELECT attempt.id,
               job.nodes * job.gpus * COALESCE(EXTRACT(epoch FROM attempt.ended_at - attempt.started_at), 0),
               (SELECT COALESCE(SUM(gpu_seconds), 0) FROM budgets_charge WHERE attempt_id = attempt.id AND rate > 0)
        FROM scheduler_attempt attempt JOIN scheduler_job job ON job.id = attempt.job_id
    """)
    for attempt_id, used, charged in rows:
        if used != charged:
            yield f"the ledger equals the attempts: attempt {attempt_id} used {used} and was charged {charged}"


def _all_jobs(api):
    page = api.read("jobs/", page_size=1000)
    yield from page["results"]
    while page["next"]:
        page = api.get(page["next"]).json()
        yield from page["results"]


def _instant(text):
    return datetime.fromisoformat(text).timestamp()
